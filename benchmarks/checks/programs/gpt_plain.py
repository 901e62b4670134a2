"""A small GPT with hand-written causal attention, validation and a checkpoint."""

import math

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
VOCAB, BLOCK, DIM, HEADS = 32, 16, 32, 4
stream = torch.randint(1, 5, (6000,)).cumsum(0) % VOCAB
train_data, val_data = stream[:5000], stream[5000:]


def get_batch(data):
    starts = torch.randint(len(data) - BLOCK - 1, (8,))
    x = torch.stack([data[i : i + BLOCK] for i in starts])
    y = torch.stack([data[i + 1 : i + BLOCK + 1] for i in starts])
    return x, y


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(DIM, 3 * DIM)
        self.proj = nn.Linear(DIM, DIM)
        self.register_buffer("causal", torch.tril(torch.ones(BLOCK, BLOCK)))

    def forward(self, x):
        b, t, c = x.shape
        q, k, v = (z.view(b, t, HEADS, -1).transpose(1, 2) for z in self.qkv(x).chunk(3, -1))
        att = q @ k.transpose(-2, -1) / math.sqrt(c // HEADS)
        att = att.masked_fill(self.causal[:t, :t] == 0, float("-inf"))
        att = att.softmax(-1)
        att = F.dropout(att, 0.1, training=self.training)
        out = (att @ v).transpose(1, 2).reshape(b, t, c)
        return self.proj(out)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln1, self.ln2 = nn.LayerNorm(DIM), nn.LayerNorm(DIM)
        self.attn = Attention()
        self.mlp = nn.Sequential(nn.Linear(DIM, 4 * DIM), nn.GELU(), nn.Linear(4 * DIM, DIM))

    def forward(self, x):
        x = x + self.attn(self.ln1(x))
        return x + self.mlp(self.ln2(x))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok = nn.Embedding(VOCAB, DIM)
        self.pos = nn.Embedding(BLOCK, DIM)
        self.blocks = nn.Sequential(Block(), Block())
        self.norm = nn.LayerNorm(DIM)
        self.head = nn.Linear(DIM, VOCAB)

    def forward(self, ids):
        x = self.tok(ids) + self.pos(torch.arange(ids.size(1)))
        return self.head(self.norm(self.blocks(x)))


model = GPT()
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for step in range(30):
    x, y = get_batch(train_data)
    logits = model(x)
    loss = F.cross_entropy(logits.reshape(-1, VOCAB), y.reshape(-1))
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    if step % 10 == 9:
        model.eval()
        with torch.no_grad():
            vx, vy = get_batch(val_data)
            print(step, loss.item(), F.cross_entropy(model(vx).flatten(0, 1), vy.flatten()).item())
        model.train()
torch.save({"model": model.state_dict(), "optimizer": opt.state_dict()}, "gpt.pt")
