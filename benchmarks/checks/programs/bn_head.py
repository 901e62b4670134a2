"""A packed GRU with BatchNorm in the head, whose averaged weights get fresh statistics before saving."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, update_bn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 16, padding_idx=0)
        self.gru = nn.GRU(16, 24, batch_first=True)
        self.head = nn.Sequential(nn.Linear(24, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 3))

    def forward(self, ids):
        lengths = (ids != 0).sum(1)
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(ids), lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.gru(packed)[1][-1])


X = torch.randint(1, 30, (160, 10)) * (torch.arange(10) < torch.randint(4, 11, (160, 1)))
Y = X[:, 2] % 3
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X[:128], Y[:128]), 16, shuffle=True)
model = Net()
averaged = AveragedModel(model)
opt = torch.optim.Adam(model.parameters(), lr=5e-3)
for epoch in range(3):
    for x, y in loader:
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        opt.step()
    if epoch > 0:
        averaged.update_parameters(model)
update_bn(loader, averaged)
averaged.eval()
with torch.no_grad():
    print((averaged(X[128:]).argmax(1) == Y[128:]).float().mean().item())
torch.save(averaged.module.state_dict(), "swa.pt")
