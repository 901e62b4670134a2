"""Writes the logs of `written/` with the real tools. It needs lightning, transformers, accelerate and tensorboard."""

import shutil
import sys
from pathlib import Path

import lightning
import torch
import transformers
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.tensorboard import SummaryWriter

OUT = Path(sys.argv[1])
RATES = (0.05, 0.002)
INPUTS = torch.randn(128, 4, generator=torch.Generator().manual_seed(0))
ROWS = [{"inputs": row, "labels": row.sum()[None]} for row in INPUTS]


class Plain(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, inputs, labels):
        return {"loss": (super().forward(inputs) - labels).square().mean()}


class Lit(lightning.LightningModule):
    def __init__(self, lr, seed, layer=torch.nn.Linear):
        super().__init__()
        self.save_hyperparameters()
        self.model = Plain()

    def training_step(self, batch, _):
        self.log("train_loss", loss := self.model(**batch)["loss"])
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.model(**batch)["loss"], batch_size=16)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def with_lightning(lr, seed, logger):
    loader = torch.utils.data.DataLoader(ROWS, 16, shuffle=True)
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(max_epochs=3, log_every_n_steps=2, logger=logger, **quiet).fit(Lit(lr, seed), loader, loader)


def with_transformers(lr, seed, folder):
    arguments = transformers.TrainingArguments(
        str(folder), learning_rate=4 * lr, seed=seed, max_steps=24, logging_steps=4, save_steps=12, report_to=[]
    )
    transformers.Trainer(Plain(), arguments, train_dataset=ROWS).train()
    for path in list(folder.glob("*/*")):
        if path.name != "trainer_state.json":
            path.unlink()


def with_summary_writer(lr, seed, folder):
    model = Plain()
    optimizer = torch.optim.SGD(model.parameters(), lr)
    with SummaryWriter(folder) as writer:
        for step in range(24):
            batch = INPUTS[torch.randint(128, (16,))]
            optimizer.zero_grad()
            (loss := model(batch, batch.sum(1, keepdim=True))["loss"]).backward()
            optimizer.step()
            writer.add_scalar("train/loss", loss.item(), step, new_style=bool(seed % 2))
        writer.add_text("note", "not a number")
        writer.add_hparams({"lr": lr, "seed": seed, "optimizer": "sgd"}, {"final_loss": loss.item()})


shutil.rmtree(OUT, ignore_errors=True)
for lr in RATES:
    for seed in range(3):
        for write, target in [
            (with_lightning, CSVLogger(OUT, "lightning_csv")),
            (with_lightning, TensorBoardLogger(OUT, "lightning_events")),
            (with_transformers, OUT / "transformers" / f"lr={lr}" / f"seed{seed}"),
            (with_summary_writer, OUT / "summary_writer" / f"run{seed + 3 * RATES.index(lr)}"),
        ]:
            torch.manual_seed(seed)
            write(lr, seed, target)
for number, path in enumerate(sorted(OUT.rglob("events.out.tfevents.*"))):
    path.rename(path.with_name(f"events.out.tfevents.{number}"))  # the name holds the host's
