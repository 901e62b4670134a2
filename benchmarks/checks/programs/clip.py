"""CLIP-style contrastive training of an image tower and a text tower with a learned temperature."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class CLIP(nn.Module):
    def __init__(self):
        super().__init__()
        self.visual = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.GELU(), nn.Flatten(), nn.Linear(32, 16))
        self.text = nn.Sequential(nn.EmbeddingBag(50, 24), nn.Linear(24, 16))
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))

    def forward(self, image, text):
        image_features = F.normalize(self.visual(image), dim=-1)
        text_features = F.normalize(self.text(text), dim=-1)
        return self.logit_scale.exp() * image_features @ text_features.t()


torch.manual_seed(0)
captions = torch.randint(50, (192, 6))
images = torch.randn(50, 3, 8, 8)[captions].mean(1)
model = CLIP()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for _epoch in range(3):
    model.train()
    for ids in torch.randperm(160).split(16):
        logits = model(images[ids], captions[ids])
        labels = torch.arange(len(ids))
        loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits.t(), labels)) / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            model.logit_scale.clamp_(0, math.log(100))
    model.eval()
    with torch.no_grad():
        hits = model(images[160:], captions[160:]).argmax(1) == torch.arange(32)
    print("recall@1", hits.float().mean().item())
torch.save(model.state_dict(), "clip.pt")
