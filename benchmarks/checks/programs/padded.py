"""A transformer classifier over padded sentences, with masked mean pooling."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

torch.manual_seed(0)
PAD = 0
sentences = [torch.randint(1, 40, (int(n),)) for n in torch.randint(5, 15, (192,))]
examples = [(s, int(s.float().mean() > 20)) for s in sentences]


def collate(items):
    ids = pad_sequence([s for s, _ in items], batch_first=True, padding_value=PAD)
    return ids, ids != PAD, torch.tensor([label for _, label in items])


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok = nn.Embedding(40, 32, padding_idx=PAD)
        self.pos = nn.Embedding(16, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(32, 2)

    def forward(self, ids, attention_mask):
        h = self.tok(ids) + self.pos(torch.arange(ids.size(1)))
        h = self.encoder(h, src_key_padding_mask=~attention_mask)
        keep = attention_mask.unsqueeze(-1).float()
        pooled = (h * keep).sum(1) / keep.sum(1)
        return self.head(pooled)


train_loader = DataLoader(examples[:160], batch_size=16, shuffle=True, collate_fn=collate)
val_loader = DataLoader(examples[160:], batch_size=16, collate_fn=collate)
model = Classifier()
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
for epoch in range(3):
    model.train()
    for ids, mask, y in train_loader:
        loss = F.cross_entropy(model(ids, mask), y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        hits = sum((model(i, m).argmax(1) == t).sum().item() for i, m, t in val_loader)
    print(epoch, loss.item(), hits / 32)
