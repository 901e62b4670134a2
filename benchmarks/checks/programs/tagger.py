"""Joint intent classification and slot tagging on padded sentences."""

import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

PAD, VOCAB, TAGS, INTENTS = 0, 60, 5, 3
random.seed(0)
torch.manual_seed(0)


def make_sentence():
    words = torch.tensor([random.randrange(1, VOCAB) for _ in range(random.randint(4, 14))])
    return words, words % TAGS, int(words[0]) % INTENTS


def collate(examples):
    words, tags, intents = zip(*examples, strict=False)
    ids = pad_sequence(words, batch_first=True, padding_value=PAD)
    tags = pad_sequence(tags, batch_first=True, padding_value=-100)
    return ids, ids != PAD, tags, torch.tensor(intents)


class JointModel(nn.Module):
    def __init__(self, dim=32):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, dim, padding_idx=PAD)
        self.pos = nn.Parameter(torch.randn(16, dim) * 0.1)
        layer = nn.TransformerEncoderLayer(dim, 4, 64, dropout=0.1, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.slot_head = nn.Linear(dim, TAGS)
        self.intent_head = nn.Linear(dim, INTENTS)

    def forward(self, input_ids, attention_mask):
        h = self.embed(input_ids) + self.pos[: input_ids.size(1)]
        h = self.encoder(h, src_key_padding_mask=~attention_mask)
        keep = attention_mask.unsqueeze(-1).float()
        pooled = (h * keep).sum(1) / keep.sum(1)
        return self.slot_head(h), self.intent_head(pooled)


def main():
    sentences = [make_sentence() for _ in range(160)]
    train_loader = DataLoader(sentences[:128], batch_size=16, shuffle=True, collate_fn=collate)
    dev_loader = DataLoader(sentences[128:], batch_size=16, collate_fn=collate)
    model = JointModel()
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for epoch in range(3):
        model.train()
        for ids, mask, tags, intents in train_loader:
            slot_logits, intent_logits = model(ids, mask)
            slot_loss = F.cross_entropy(slot_logits.transpose(1, 2), tags)
            loss = slot_loss + F.cross_entropy(intent_logits, intents)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        right = total = 0
        with torch.inference_mode():
            for ids, mask, tags, _ in dev_loader:
                right += (model(ids, mask)[0].argmax(-1) == tags)[mask].sum().item()
                total += mask.sum().item()
        print(f"epoch {epoch}: slot accuracy {right / total:.3f}")


if __name__ == "__main__":
    main()
