"""An MLP classifier with augmenting DataLoader workers, validation and a checkpoint."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.manual_seed(0)
X = torch.randn(320, 20)
Y = (X @ torch.randn(20, 4)).argmax(1)


class Rows(Dataset):
    def __init__(self, x, y, augment=False):
        self.x, self.y, self.augment = x, y, augment

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        row = self.x[i]
        if self.augment:
            noise = np.random.normal(0, 0.05, 20)
            row = row + torch.from_numpy(noise).float()
        return row, self.y[i]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(20, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Dropout(0.2))
        self.hidden = nn.Linear(48, 32)
        self.head = nn.Linear(32, 4)

    def forward(self, x):
        h = self.body(x)
        h = F.relu(self.hidden(h))
        return self.head(h)


def evaluate(model, loader):
    model.eval()
    correct = 0
    with torch.no_grad():
        for inputs, labels in loader:
            correct += (model(inputs).argmax(1) == labels).sum().item()
    return correct / len(loader.dataset)


def main():
    train_set = Rows(X[:256], Y[:256], augment=True)
    val_set = Rows(X[256:], Y[256:])
    train_loader = DataLoader(train_set, batch_size=32, shuffle=True, num_workers=2)
    val_loader = DataLoader(val_set, batch_size=32)
    model = Net()
    criterion = nn.CrossEntropyLoss()
    opt = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(3):
        model.train()
        for x, y in train_loader:
            opt.zero_grad()
            loss = criterion(model(x), y)
            loss.backward()
            opt.step()
        print(epoch, loss.item(), evaluate(model, val_loader))
    torch.save(model.state_dict(), "mlp.pt")


if __name__ == "__main__":
    main()
