# prepare() swaps in its own random sampler in a single process too, so the order changes (accelerate 2208).
command: python train.py
packages: [torch==2.13.0, numpy==1.26.4, huggingface-hub==0.29.3, safetensors==0.5.3]
axes:
  pkg.accelerate: [0.24.1, 0.25.0]
