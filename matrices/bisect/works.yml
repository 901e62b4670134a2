# Where the MANN job learns. The file names no channel, so it is installed from the package index.
# To find out why the job doesn't learn in stalls.yml:
#   orch bisect matrices/mann.yaml --good matrices/bisect/works.yml --bad matrices/bisect/stalls.yml
name: mann-works
dependencies:
  - python=3.10
  - pytorch=1.13.1
  - numpy=1.23.5
  - pillow=9.4.0
  - mkl=2021.4.0
  - typing_extensions=4.4.0
  - pip
  - pip:
      - imageio==2.19.3
      - packaging==22.0
      - pyyaml==6.0
      - six==1.15.0
      - tqdm==4.64.1
