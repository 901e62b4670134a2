# The Trainer spares weights from decay by name too, such as Qwen2's RMS norms (transformers 35927).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.21.0, huggingface-hub==0.29.3, accelerate==1.4.0]
axes:
  pkg.transformers: [4.48.3, 4.49.0]
