# Two conda files differ in their BLAS, for which conda has a build of torch each. Do the runs differ, and where first?
name: blas
workdir: ../jobs
command: python drift/train.py --seed {seed}
axes:
  environment: [blas/mkl.yml, blas/openblas.yml]
  backend: [cpu]
  threads: [1]
seeds: 5
metrics: [test_loss]
