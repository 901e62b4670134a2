# Under accumulation, the loss is no longer divided among the batches (transformers 35663).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.21.0, huggingface-hub==0.29.3, accelerate==1.4.0]
axes:
  pkg.transformers: [4.47.1, 4.48.0]
