# The quickest example, with no torch: a classifier learns with NumPy 1.26 and stays at chance with NumPy 2.
name: grey
workdir: ../jobs
command: python grey/train.py --seed {seed}
packages: [numpy]
axes:
  pkg.numpy: [1.26.4, 2.2.6]
seeds: 5
metrics: [accuracy]
