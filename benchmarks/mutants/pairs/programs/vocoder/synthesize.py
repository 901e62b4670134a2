import sys

import numpy as np
import torch
from torch.nn.utils import parametrize
from vocoder import load_vocoder

model = load_vocoder()
if "--plain" in sys.argv:
    for conv in model.children():
        parametrize.remove_parametrizations(conv, "weight", leave_parametrized=True)
audio = model(torch.load("mel.pt"))
np.save("audio.npy", audio.numpy())
print("peak", round(audio.abs().max().item(), 3))
