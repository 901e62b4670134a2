"""Trains GPT-2 with Lightning in float32, and tests its best checkpoint."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchmetrics.text import Perplexity
from transformers import GPT2Config, GPT2LMHeadModel

BATCH, ACCUMULATE = 8, 1
lightning.seed_everything(4)


class LanguageModel(lightning.LightningModule):
    def __init__(self, rate=5e-3):
        super().__init__()
        self.save_hyperparameters()
        sizes = {"vocab_size": 32, "n_positions": 12, "n_embd": 24, "n_layer": 2, "n_head": 2}
        dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        config = GPT2Config(**sizes, **dropout, bos_token_id=0, eos_token_id=0, attn_implementation="sdpa")
        self.model = GPT2LMHeadModel(config)
        self.perplexity = Perplexity()

    def training_step(self, tokens):
        return self.model(input_ids=tokens, labels=tokens).loss

    def validation_step(self, tokens):
        output = self.model(input_ids=tokens, labels=tokens)
        self.perplexity.update(output.logits[:, :-1], tokens[:, 1:])
        self.log("val_loss", output.loss, batch_size=len(tokens))
        self.log("val_perplexity", self.perplexity)

    def on_validation_end(self):
        print({name: round(value.item(), 5) for name, value in self.trainer.callback_metrics.items()})

    def test_step(self, tokens):
        self.log("test_loss", self.model(input_ids=tokens, labels=tokens).loss, batch_size=len(tokens))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.rate, weight_decay=0.05, foreach=False)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)]


def sequences(count):
    return (torch.randint(32, (count, 1)) + torch.randint(1, 4, (count, 10)).cumsum(1)) % 32


train_loader = DataLoader(sequences(32), batch_size=BATCH, shuffle=True, num_workers=0)
validation_loader = DataLoader(sequences(20), batch_size=8)
test_loader = DataLoader(sequences(20), batch_size=8)
best = ModelCheckpoint("checkpoints", filename="best", monitor="val_loss")
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=3,
    accumulate_grad_batches=ACCUMULATE,
    gradient_clip_val=1.0,
    callbacks=[best],
    num_sanity_val_steps=0,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(LanguageModel(), train_loader, validation_loader)
print(trainer.test(LanguageModel.load_from_checkpoint(best.best_model_path), test_loader, verbose=False))
