"""Tone classification from a streaming dataset split across two loader workers."""

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Clips(IterableDataset):
    def __init__(self, ids):
        self.ids = list(ids)

    def __iter__(self):
        info = get_worker_info()
        mine = self.ids if info is None else self.ids[info.id :: info.num_workers]
        for i in mine:
            g = torch.Generator().manual_seed(i)
            yield torch.sin(torch.arange(48) * 0.4 * (1 + i % 3)) + 0.5 * torch.randn(48, generator=g), i % 3


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(1, 8, 7, stride=2)
        self.fc = nn.Linear(8, 3)

    def forward(self, wav):
        wav = wav / wav.abs().amax(dim=1, keepdim=True)
        if self.training:
            wav = wav + 0.05 * torch.randn_like(wav)
        return self.fc(self.conv(wav[:, None]).relu().mean(-1))


def main():
    torch.manual_seed(0)
    net = Net()
    opt = torch.optim.NAdam(net.parameters(), lr=0.02)
    for wav, label in DataLoader(Clips(range(192)), batch_size=12, num_workers=2):
        opt.zero_grad()
        nn.CrossEntropyLoss()(net(wav), label).backward()
        opt.step()
    net.eval()
    with torch.no_grad():
        ok = [net(w).argmax(1) == c for w, c in DataLoader(Clips(range(500, 536)), batch_size=12)]
    print("test accuracy", torch.cat(ok).float().mean().item())


if __name__ == "__main__":
    main()
