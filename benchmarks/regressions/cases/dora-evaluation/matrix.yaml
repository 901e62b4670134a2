# In eval mode DoRA reuses the layer's result so far, which holds an earlier adapter's output (peft 2122).
command: python train.py
packages: [torch==2.13.0, numpy==2.2.6, tokenizers==0.21.0, huggingface-hub==0.29.3, accelerate==1.4.0, transformers==4.47.1]
axes:
  pkg.peft: [0.13.2, 0.14.0]
metrics: [val_loss]
