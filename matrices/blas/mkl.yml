channels: [conda-forge]
dependencies:
  - python=3.11
  - numpy=2.2.6
  - pytorch=2.10.0=cpu*
  - libblas=*=*mkl
