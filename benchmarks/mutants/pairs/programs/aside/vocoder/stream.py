import numpy as np
import torch
from torch.nn import functional as F
from vocoder import load_vocoder


class Stream:
    def __init__(self, model):
        self.model = model
        self.mel_tail, self.hidden_tail = torch.zeros(2, 10, 2), torch.zeros(2, 16, 4)

    def push(self, chunk):
        mel = torch.cat([self.mel_tail, chunk], dim=2)
        self.mel_tail = mel[..., -2:]
        x = self.model.pre(mel)
        hidden = torch.cat([self.hidden_tail, F.leaky_relu(x, 0.1)], dim=2)
        self.hidden_tail = hidden[..., -4:]
        x = x + self.model.res(hidden)
        frames = self.model.post(F.leaky_relu(x, 0.1)).tanh()
        return frames.transpose(1, 2).flatten(1)


stream = Stream(load_vocoder())
audio = torch.cat([stream.push(chunk) for chunk in torch.load("mel.pt").split(8, dim=2)], dim=1)
np.save("audio.npy", audio.numpy())
print("peak", round(audio.abs().max().item(), 3))
