# A conv + transformer + MLP model stalls on an A100 and learns elsewhere. Is it the card, or the number format?
# Cells for hardware that no node has are skipped. `none` is a node without an accelerator.
# PyPI's build of this torch has no V100 kernels: set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cu126 for one.
name: precision
workdir: ../jobs
command: python precision/train.py --seed {seed}
packages: [torch==2.13.0, numpy]
axes:
  accelerator: [A100, V100, apple, none]
  precision: [fp32, tf32, bf16, fp16]
seeds: 5
metrics: [accuracy]
