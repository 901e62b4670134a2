"""Prefix language model with two prediction heads: the next token and the one after it."""

import torch
import torch.nn.functional as F
from torch import nn

V, T, P, D = 32, 12, 4, 16


class PrefixLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(V, D), nn.Embedding(T, D)
        self.attn = nn.MultiheadAttention(D, 2, batch_first=True)
        self.heads = nn.ModuleList(nn.Linear(D, V) for _ in range(2))
        i = torch.arange(T)
        allowed = (i[None, :] <= i[:, None]) | (i[None, :] < P)
        self.register_buffer("blocked", ~allowed, persistent=False)

    def forward(self, tok):
        x = self.wte(tok) + self.wpe.weight
        x = x + self.attn(x, x, x, attn_mask=self.blocked, need_weights=False)[0]
        return [head(x) for head in self.heads]


torch.manual_seed(0)
lm = PrefixLM()
opt = torch.optim.Adam(lm.parameters(), 3e-3)
for _step in range(16):
    seq = torch.randint(1, 4, (6, T + 2)).cumsum(1) % V
    loss = 0
    for ahead, logits in enumerate(lm(seq[:, :T]), 1):
        want = seq[:, ahead : T + ahead]
        loss = loss + F.cross_entropy(logits[:, P - 1 :].reshape(-1, V), want[:, P - 1 :].reshape(-1)) / ahead
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
