"""MoCo pretraining with a momentum encoder and a queue, then a linear probe on frozen features."""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F


class MoCo(nn.Module):
    def __init__(self, dim=16, K=64, m=0.99, T=0.2):
        super().__init__()
        self.K, self.m, self.T = K, m, T
        self.encoder_q = nn.Sequential(nn.Linear(24, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, dim))
        self.encoder_k = copy.deepcopy(self.encoder_q).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(dim, K), dim=0))
        self.register_buffer("queue_ptr", torch.zeros(1, dtype=torch.long))

    def forward(self, im_q, im_k):
        q = F.normalize(self.encoder_q(im_q), dim=1)
        with torch.no_grad():
            for p_q, p_k in zip(self.encoder_q.parameters(), self.encoder_k.parameters(), strict=False):
                p_k.data = p_k.data * self.m + p_q.data * (1.0 - self.m)
            k = F.normalize(self.encoder_k(im_k), dim=1)
        l_pos = torch.einsum("nc,nc->n", q, k).unsqueeze(-1)
        l_neg = q @ self.queue.clone().detach()
        ptr = int(self.queue_ptr)
        self.queue[:, ptr : ptr + len(k)] = k.T
        self.queue_ptr[0] = (ptr + len(k)) % self.K
        return torch.cat([l_pos, l_neg], dim=1) / self.T, torch.zeros(len(q), dtype=torch.long)


torch.manual_seed(1)
data = torch.randn(320, 24)
classes = data[:, :3].argmax(1)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(data, classes), batch_size=16, shuffle=True)
model = MoCo()
optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9, weight_decay=1e-4)
for x, _ in loader:
    output, target = model(x + 0.2 * torch.randn_like(x), x + 0.2 * torch.randn_like(x))
    loss = F.cross_entropy(output, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
torch.save(model.state_dict(), "moco.pt")

model.eval()
probe = nn.Linear(16, 3)
probe_optimizer = torch.optim.Adam(probe.parameters(), 1e-2)
for x, y in loader:
    with torch.no_grad():
        features = model.encoder_q(x)
    loss = F.cross_entropy(probe(features), y)
    probe_optimizer.zero_grad()
    loss.backward()
    probe_optimizer.step()
print("probe loss", loss.item())
