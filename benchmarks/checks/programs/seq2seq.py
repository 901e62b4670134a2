"""Teach an encoder-decoder transformer to reverse padded sequences."""

import torch
import torch.nn as nn
from torch.nn.utils.rnn import pad_sequence

PAD_IDX, BOS_IDX, EOS_IDX, VOCAB_SIZE = 0, 1, 2, 30
torch.manual_seed(0)


class Seq2SeqTransformer(nn.Module):
    def __init__(self, d_model=32):
        super().__init__()
        self.src_emb = nn.Embedding(VOCAB_SIZE, d_model)
        self.tgt_emb = nn.Embedding(VOCAB_SIZE, d_model)
        self.positions = nn.Embedding(16, d_model)
        self.transformer = nn.Transformer(d_model, 4, 1, 1, 64, dropout=0.1)
        self.generator = nn.Linear(d_model, VOCAB_SIZE)

    def embed(self, table, tokens):
        return table(tokens) + self.positions(torch.arange(len(tokens))).unsqueeze(1)

    def forward(self, src, tgt, src_padding_mask, tgt_padding_mask):
        causal = torch.triu(torch.ones(len(tgt), len(tgt), dtype=torch.bool), diagonal=1)
        out = self.transformer(
            self.embed(self.src_emb, src),
            self.embed(self.tgt_emb, tgt),
            tgt_mask=causal,
            src_key_padding_mask=src_padding_mask,
            tgt_key_padding_mask=tgt_padding_mask,
            memory_key_padding_mask=src_padding_mask,
        )
        return self.generator(out)


def sample_batch(n=12):
    sources = [torch.randint(3, VOCAB_SIZE, (length,)) for length in torch.randint(4, 11, (n,)).tolist()]
    targets = [torch.tensor([BOS_IDX, *reversed(s.tolist()), EOS_IDX]) for s in sources]
    return pad_sequence(sources, padding_value=PAD_IDX), pad_sequence(targets, padding_value=PAD_IDX)


def compute_loss(src, tgt):
    tgt_input, tgt_out = tgt[:-1], tgt[1:]
    logits = model(src, tgt_input, (src == PAD_IDX).T, (tgt_input == PAD_IDX).T)
    return loss_fn(logits.reshape(-1, VOCAB_SIZE), tgt_out.reshape(-1))


model = Seq2SeqTransformer()
loss_fn = nn.CrossEntropyLoss(ignore_index=PAD_IDX, label_smoothing=0.1)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, betas=(0.9, 0.98), eps=1e-9)
held_out = sample_batch()
for step in range(1, 21):
    model.train()
    optimizer.zero_grad()
    compute_loss(*sample_batch()).backward()
    optimizer.step()
    if step % 10 == 0:
        model.eval()
        with torch.no_grad():
            print(step, compute_loss(*held_out).item())
