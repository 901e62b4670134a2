"""Conditional image-to-image GAN with a patch discriminator."""

import torch
import torch.nn as nn

torch.manual_seed(0)
G = nn.Sequential(
    nn.Conv2d(1, 8, 4, 2, 1, bias=False), nn.InstanceNorm2d(8), nn.ReLU(), nn.ConvTranspose2d(8, 1, 4, 2, 1), nn.Tanh()
)
D = nn.Sequential(nn.Conv2d(2, 8, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(8, 1, 3, 1, 1))
optG = torch.optim.Adam(G.parameters(), 2e-4, betas=(0.5, 0.999))
optD = torch.optim.Adam(D.parameters(), 2e-4, betas=(0.5, 0.999))


def gan(a, b, real):
    out = D(torch.cat((a, b), 1))
    return nn.functional.binary_cross_entropy_with_logits(out, torch.tensor(float(real)).expand_as(out))


for _it in range(14):
    B = torch.rand(8, 1, 8, 8) * 2 - 1
    A = B.sign()
    fake = G(A)
    D.requires_grad_(True)
    optD.zero_grad()
    lossD = 0.5 * (gan(A, fake.detach(), False) + gan(A, B, True))
    lossD.backward()
    optD.step()
    D.requires_grad_(False)
    optG.zero_grad()
    lossG = gan(A, fake, True) + 10 * (fake - B).abs().mean()
    lossG.backward()
    optG.step()
torch.save(G.state_dict(), "latest_net_G.pth")
torch.save(D.state_dict(), "latest_net_D.pth")
