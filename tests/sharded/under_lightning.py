"""FSDP2 under Lightning, which saves a sharded checkpoint."""

import os

import lightning
import torch
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def configure_model(self):
        fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch, _):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


ranks = int(os.environ["WORLD_SIZE"])
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
strategy = ModelParallelStrategy(data_parallel_size=ranks, tensor_parallel_size=1)
trainer = lightning.Trainer(accelerator="cpu", devices=ranks, strategy=strategy, max_epochs=1, logger=False)
trainer.fit(Model(), torch.utils.data.DataLoader(data, 8 // ranks))
