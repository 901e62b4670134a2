"""A one-block language model in Lightning, using fused attention."""

import lightning as L
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class LM(L.LightningModule):
    def __init__(self, vocab=30, d=24, ctx=12):
        super().__init__()
        self.tok = nn.Embedding(vocab, d)
        self.pos = nn.Parameter(0.02 * torch.randn(ctx, d))
        self.qkv = nn.Linear(d, 3 * d, bias=False)
        self.ff = nn.Sequential(nn.LayerNorm(d), nn.Linear(d, d), nn.SiLU())
        self.head = nn.Linear(d, vocab)

    def forward(self, idx):
        x = self.tok(idx) + self.pos
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        p = 0.1 if self.training else 0.0
        y = F.scaled_dot_product_attention(q, k, v, dropout_p=p, is_causal=True)
        x = x + y.transpose(1, 2).flatten(2)
        return self.head(x + self.ff(x))

    def nll(self, seq):
        return F.cross_entropy(self(seq[:, :-1]).flatten(0, 1), seq[:, 1:].flatten())

    def training_step(self, batch, _):
        return self.nll(batch)

    def validation_step(self, batch, _):
        self.log("val", self.nll(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


L.seed_everything(2)
corpus = torch.randint(1, 5, (104, 13)).cumsum(1) % 30
trainer = L.Trainer(
    max_epochs=2,
    accelerator="cpu",
    logger=False,
    enable_progress_bar=False,
    enable_checkpointing=False,
    enable_model_summary=False,
    gradient_clip_val=1.0,
)
trainer.fit(LM(), DataLoader(corpus[:80], batch_size=8, shuffle=True), DataLoader(corpus[80:], batch_size=8))
trainer.save_checkpoint("lm.ckpt")
