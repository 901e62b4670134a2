"""WGAN-GP in Lightning with manual optimisation and toggled optimizers."""

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)


class GAN(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator = nn.Sequential(nn.Linear(8, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 4))
        self.critic = nn.Sequential(nn.Linear(4, 24), nn.LeakyReLU(0.2), nn.Linear(24, 1))

    def forward(self, z):
        return self.generator(z)

    def training_step(self, real, index):
        opt_g, opt_d = self.optimizers()
        self.toggle_optimizer(opt_d)
        fake = self(torch.randn(len(real), 8)).detach()
        mixed = torch.lerp(real, fake, torch.rand(len(real), 1)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(mixed).sum(), mixed, create_graph=True)
        loss = self.critic(fake).mean() - self.critic(real).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
        self.manual_backward(loss)
        opt_d.step()
        opt_d.zero_grad()
        self.untoggle_optimizer(opt_d)
        if index % 2:
            self.toggle_optimizer(opt_g)
            self.manual_backward(-self.critic(self(torch.randn(len(real), 8))).mean())
            opt_g.step()
            opt_g.zero_grad()
            self.untoggle_optimizer(opt_g)

    def validation_step(self, real, index):
        self.log("gap", self.critic(real).mean() - self.critic(self(torch.randn(len(real), 8))).mean())

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters(), 1e-3, (0.5, 0.9)) for net in (self.generator, self.critic)]


data = 0.5 * torch.randn(160, 4) + 1
trainer = L.Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_progress_bar=False)
trainer.fit(GAN(), DataLoader(data[:128], 16, shuffle=True), DataLoader(data[128:], 16))
