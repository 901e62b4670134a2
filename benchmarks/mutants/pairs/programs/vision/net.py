import numpy as np
import torch
from torch import nn


class ConvBN(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1)
        self.bn = nn.BatchNorm2d(outputs, eps=1e-3)

    def forward(self, x):
        x = self.conv(x)
        return torch.relu(self.bn(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = ConvBN(3, 8, 2)
        self.body = ConvBN(8, 8, 1)
        self.dropout = nn.Dropout(0.2)
        self.fc = nn.Linear(8, 5)

    def forward(self, x):
        x = self.stem(x)
        x = x + self.body(x)
        return self.fc(self.dropout(x.mean((2, 3))))


def pretrained():
    model = Net()
    model.load_state_dict(torch.load("net.pt"))
    return model.eval()


def validation_set():
    data = np.load("val.npz")
    images = torch.from_numpy(data["images"]).permute(0, 3, 1, 2) / 255
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    return (images - mean[:, None, None]) / std[:, None, None], torch.from_numpy(data["labels"])
