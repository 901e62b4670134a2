"""A hand-written masked language model with 80/10/10 corruption, padding and tied weights."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
PAD, MASK, VOCAB = 0, 1, 32


class MLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = nn.Embedding(VOCAB, 32), nn.Embedding(14, 32)
        nn.init.normal_(self.tok.weight, std=0.1)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)

    def forward(self, ids, padding):
        h = self.layer(self.tok(ids) + self.pos.weight, src_key_padding_mask=padding)
        return F.linear(h, self.tok.weight)


def mlm_loss(clean):
    chosen = (torch.rand(clean.shape) < 0.2) & (clean != PAD)
    roll = torch.rand(clean.shape)
    ids = clean.masked_fill(chosen & (roll < 0.8), MASK)
    ids = torch.where(chosen & (roll > 0.9), torch.randint(2, VOCAB, clean.shape), ids)
    return F.cross_entropy(model(ids, clean == PAD).flatten(0, 1), clean.masked_fill(~chosen, -100).flatten())


data = (torch.randint(1, 4, (176, 14)).cumsum(1) % 30 + 2) * (torch.arange(14) < torch.randint(9, 15, (176, 1)))
model = MLM()
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for epoch in range(2):
    model.train()
    for idx in torch.randperm(160).split(16):
        opt.zero_grad()
        mlm_loss(data[idx]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, mlm_loss(data[160:]).item())
