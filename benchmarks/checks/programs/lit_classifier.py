"""A Lightning module that classifies sensor windows with attention pooling."""

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class SensorClassifier(L.LightningModule):
    def __init__(self, hidden=24, lr=5e-3):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.GRU(5, hidden, batch_first=True)
        self.score = nn.Linear(hidden, 1, bias=False)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(hidden, 3))

    def forward(self, x):
        states, _ = self.encoder(x)
        weights = torch.softmax(self.score(states), dim=1)
        return self.head((weights * states).sum(dim=1))

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.nll_loss(F.log_softmax(self(x), dim=-1), y)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        x, y = batch
        self.log("val_acc", (self(x).argmax(-1) == y).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


if __name__ == "__main__":
    L.seed_everything(5)
    windows = torch.randn(160, 10, 5)
    classes = windows.mean(1)[:, :3].argmax(-1)
    train_loader = DataLoader(TensorDataset(windows[:128], classes[:128]), batch_size=16, shuffle=True)
    val_loader = DataLoader(TensorDataset(windows[128:], classes[128:]), batch_size=16)
    trainer = L.Trainer(max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False, gradient_clip_val=1.0)
    trainer.fit(SensorClassifier(), train_loader, val_loader)
