import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm


class Vocoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.pre = weight_norm(nn.Conv1d(10, 16, 3))
        self.res = weight_norm(nn.Conv1d(16, 16, 3, dilation=2))
        self.post = weight_norm(nn.Conv1d(16, 4, 1))

    def forward(self, mel):
        x = self.pre(F.pad(mel, (2, 0)))
        x = x + self.res(F.pad(F.leaky_relu(x, 0.1), (4, 0)))
        x = self.post(F.leaky_relu(x, 0.1))
        return torch.tanh(x).transpose(1, 2).flatten(1)


def load_vocoder():
    model = Vocoder()
    model.load_state_dict(torch.load("vocoder.pt"))
    return model.eval().requires_grad_(False)
