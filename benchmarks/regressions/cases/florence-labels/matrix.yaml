# Florence-2 stops shifting its labels twice: here the newer release is the right one (transformers 46897).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.22.2, huggingface-hub==1.5.0, safetensors==0.8.0]
axes:
  pkg.transformers: [5.12.1, 5.13.0]
