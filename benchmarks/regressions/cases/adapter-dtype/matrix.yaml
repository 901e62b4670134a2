# The adapters of a bf16 model are cast up to fp32 by default (peft 1706).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.21.0, huggingface-hub==0.29.3, accelerate==1.4.0, transformers==4.47.1]
axes:
  pkg.peft: [0.11.1, 0.12.0]
