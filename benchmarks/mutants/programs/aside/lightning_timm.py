"""Trains timm's vision transformer with Lightning under bf16 autocast, and resumes it for a last epoch."""

import lightning
import torch
from timm.loss import LabelSmoothingCrossEntropy
from timm.models.vision_transformer import VisionTransformer
from timm.optim import create_optimizer_v2
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy

BATCH, ACCUMULATE = 8, 1
lightning.seed_everything(10)
patterns = torch.randn(4, 3, 8, 8)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = VisionTransformer(
            img_size=8, patch_size=4, num_classes=4, embed_dim=24, depth=2, num_heads=2, mlp_ratio=2.0, init_values=0.5
        )
        self.criterion = LabelSmoothingCrossEntropy(0.1)
        self.accuracy = MulticlassAccuracy(4)

    def training_step(self, batch):
        inputs, labels = batch
        return self.criterion(self.model(inputs), labels)

    def validation_step(self, batch):
        inputs, labels = batch
        logits = self.model(inputs)
        self.accuracy.update(logits, labels)
        self.log_dict({"val_loss": self.criterion(logits, labels), "val_accuracy": self.accuracy})

    def on_validation_end(self):
        print({name: round(value.item(), 5) for name, value in self.trainer.callback_metrics.items()})

    def configure_optimizers(self):
        optimizer = create_optimizer_v2(self.model, "nadamw", lr=2e-3, weight_decay=0.05, foreach=False)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=14)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def images(count):
    labels = torch.randint(4, (count,))
    return TensorDataset(patterns[labels] + 2.0 * torch.randn(count, 3, 8, 8), labels)


def trainer_for(epochs):
    return lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        max_epochs=epochs,
        accumulate_grad_batches=ACCUMULATE,
        gradient_clip_val=2.0,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


train_loader = DataLoader(images(32), batch_size=BATCH, shuffle=True, num_workers=0)
validation_loader = DataLoader(images(20), batch_size=8)
trainer = trainer_for(2)
trainer.fit(Classifier(), train_loader, validation_loader)
trainer.save_checkpoint("last.ckpt")
trainer_for(3).fit(Classifier(), train_loader, validation_loader, ckpt_path="last.ckpt")
