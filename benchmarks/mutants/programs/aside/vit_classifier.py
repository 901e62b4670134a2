"""Classifies images with a vision transformer whose weights are bf16."""

import torch
from transformers import AutoModelForImageClassification, Trainer, TrainingArguments, ViTConfig, set_seed

set_seed(8)
patterns = torch.randn(5, 3, 8, 8)


def examples(count):
    labels = torch.randint(5, (count,))
    pixels = (patterns[labels] + 1.5 * torch.randn(count, 3, 8, 8)).to(torch.bfloat16)
    return [{"pixel_values": image, "labels": int(label)} for image, label in zip(pixels, labels, strict=True)]


def metrics(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


train_set, validation_set, test_set = examples(32), examples(16), examples(16)
config = ViTConfig(
    image_size=8,
    patch_size=4,
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=48,
    num_labels=5,
)
model = AutoModelForImageClassification.from_config(config, dtype=torch.bfloat16, attn_implementation="eager")
arguments = TrainingArguments(
    output_dir="checkpoints",
    num_train_epochs=3,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,
    learning_rate=4e-3,
    lr_scheduler_type="polynomial",
    weight_decay=0.1,
    max_grad_norm=2.0,
    optim="adamw_torch",
    gradient_checkpointing=False,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=1,
    logging_strategy="epoch",
    disable_tqdm=True,
    use_cpu=True,
)
trainer = Trainer(model, arguments, train_dataset=train_set, eval_dataset=validation_set, compute_metrics=metrics)
trainer.train()
trainer.save_model("final")

reloaded = AutoModelForImageClassification.from_pretrained("final", dtype=torch.bfloat16)
Trainer(reloaded, arguments, eval_dataset=test_set, compute_metrics=metrics).evaluate(metric_key_prefix="test")
