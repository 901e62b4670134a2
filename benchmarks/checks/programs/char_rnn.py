"""Time-first character GRU on one-hot input with truncated backpropagation through time."""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F

random.seed(1)
torch.manual_seed(1)
sentence = "the quick brown fox jumps over a lazy dog and runs far from his old home"
words = sentence.split()
text = " ".join(random.choice(words) for _ in range(900))
chars = sorted(set(text))
V, B, T = len(chars), 12, 12
ids = torch.tensor([chars.index(c) for c in text])
stream = ids[: len(ids) // B * B].view(B, -1).t().contiguous()

rnn = nn.GRU(V, 32)
readout = nn.Linear(32, V)
params = list(rnn.parameters()) + list(readout.parameters())
optim = torch.optim.RMSprop(params, lr=5e-3)

h = None
for i in range(0, 24 * T, T):
    inp = stream[i : i + T]
    tgt = stream[i + 1 : i + T + 1]
    out, h = rnn(F.one_hot(inp, V).float(), h)
    h = h.detach()
    logp = F.log_softmax(readout(out), dim=-1)
    loss = F.nll_loss(logp.reshape(-1, V), tgt.reshape(-1))
    optim.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(params, 5)
    optim.step()
print(f"nats/char {loss.item():.3f}")
torch.save({"rnn": rnn.state_dict(), "readout": readout.state_dict(), "chars": chars}, "char.pt")
