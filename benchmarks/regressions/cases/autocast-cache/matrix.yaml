# Autocast's cache is off, so a reused weight's gradients are summed in fp32, not bf16 (Lightning 20921).
command: python train.py
packages: [torch==2.13.0, numpy==1.26.4, torchmetrics==1.3.1, lightning-utilities==0.10.1, setuptools==80.9.0]
axes:
  pkg.pytorch-lightning: [2.5.4, 2.5.5]
