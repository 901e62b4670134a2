"""A Lightning script, as its documentation would have one write it."""

import argparse

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--resume")
parser.add_argument("--accum", type=int, default=1)
parser.add_argument("--dropout", type=float, default=0.0)
parser.add_argument("--shuffle", action="store_true")
parser.add_argument("--reduction", default="mean")
args = parser.parse_args()


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Dropout(args.dropout), nn.Linear(12, 2))

    def training_step(self, batch, _):
        return F.mse_loss(self.net(batch[0]), batch[1], reduction=args.reduction)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


L.seed_everything(0)
rows = TensorDataset(torch.randn(160, 6), torch.randn(160, 2))
trainer = L.Trainer(
    max_epochs=8,
    accumulate_grad_batches=args.accum,
    callbacks=[ModelCheckpoint("saved", save_last=True)],
    enable_progress_bar=False,
)
trainer.fit(Regressor(), DataLoader(rows, batch_size=16 // args.accum, shuffle=args.shuffle), ckpt_path=args.resume)
