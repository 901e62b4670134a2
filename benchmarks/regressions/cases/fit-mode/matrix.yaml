# fit() no longer calls train(), so a module left in eval mode trains in it (Lightning 20573).
command: python train.py
packages: [torch==2.13.0, numpy==1.26.4, torchmetrics==1.3.1, lightning-utilities==0.10.1, setuptools==80.9.0]
axes:
  pkg.pytorch-lightning: [2.1.4, 2.2.0]
