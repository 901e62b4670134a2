# Where the MANN job stays at chance. See works.yml.
name: mann-stalls
dependencies:
  - python=3.10
  - pytorch=2.0.1
  - numpy=1.25.0
  - pillow=9.5.0
  - mkl=2023.1.0
  - typing_extensions=4.6.3
  - pip
  - pip:
      - imageio==2.31.1
      - packaging==23.1
      - pyyaml==6.0.1
      - six==1.16.0
      - tqdm==4.65.0
