"""Fit a classifier in mixed bf16 that applies one layer several times in a step."""

import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(8, 8)
        self.head = nn.Linear(8, 4)

    def training_step(self, batch, index):
        state, targets = batch
        for _ in range(6):
            state = state + self.cell(state).tanh()
        loss = nn.functional.cross_entropy(self.head(state), targets)
        print(f"step {index} loss {loss.item():.6f}")
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


torch.manual_seed(0)
inputs = torch.randn(192, 8)
loader = DataLoader(TensorDataset(inputs, inputs[:, :4].argmax(1)), batch_size=16)
trainer = pl.Trainer(
    accelerator="cpu",
    precision="bf16-mixed",
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Classifier(), loader)
