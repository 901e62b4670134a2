# Under accumulation, the loss is a mean over all counted labels, no longer a mean of means (transformers 34191).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.20.3, huggingface-hub==0.29.3, accelerate==1.0.1]
axes:
  pkg.transformers: [4.45.2, 4.46.3]
