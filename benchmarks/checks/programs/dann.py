"""Domain-adversarial training with gradient reversal and pseudo-labels on the target domain."""

import torch
import torch.nn.functional as F
from torch import nn


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, lam):
        ctx.lam = lam
        return x.view_as(x)

    @staticmethod
    def backward(ctx, g):
        return -ctx.lam * g, None


torch.manual_seed(0)
features = nn.Sequential(nn.Linear(8, 16), nn.ReLU())
classify, domain = nn.Linear(16, 2), nn.Linear(16, 1)
everything = nn.ModuleList([features, classify, domain])
opt = torch.optim.SGD(everything.parameters(), 0.1, momentum=0.9, nesterov=True)
for step in range(24):
    xs, xt = torch.randn(16, 8), 1.3 * torch.randn(16, 8) + 0.4
    with torch.no_grad():
        conf, pseudo = classify(features(xt)).softmax(1).max(1)
    f = features(torch.cat([xs, xt + 0.1 * torch.randn_like(xt)]))
    loss = F.cross_entropy(classify(f[:16]), (xs[:, 0] > 0).long())
    loss += (F.cross_entropy(classify(f[16:]), pseudo, reduction="none") * (conf > 0.8)).mean()
    which = torch.cat([torch.zeros(16), torch.ones(16)])
    loss += F.binary_cross_entropy(domain(Reverse.apply(f, step / 24)).sigmoid().squeeze(1), which)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
