"""Classifies padded sequences with BERT and the Trainer, in float32."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

set_seed(0)


def examples(count):
    rows = []
    for _ in range(count):
        label = int(torch.randint(3, ()))
        mask = (torch.arange(12) < torch.randint(6, 13, ())).long()
        tokens = torch.randint(1, 30, (12,)) + 8 * label
        rows.append({"input_ids": tokens * mask, "attention_mask": mask, "labels": label})
    return rows


def metrics(prediction):
    right = prediction.predictions.argmax(-1) == prediction.label_ids
    return {"accuracy": float(right.mean())}


train_set, validation_set, test_set = examples(48), examples(24), examples(24)
config = BertConfig(
    vocab_size=64,
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=48,
    max_position_embeddings=16,
    num_labels=3,
    attn_implementation="sdpa",
)
arguments = TrainingArguments(
    output_dir="checkpoints",
    num_train_epochs=2,
    per_device_train_batch_size=8,
    per_device_eval_batch_size=8,
    learning_rate=3e-3,
    weight_decay=0.05,
    warmup_steps=2,
    label_smoothing_factor=0.1,
    optim="adamw_torch",
    gradient_checkpointing=False,
    dataloader_num_workers=0,
    eval_strategy="epoch",
    save_strategy="epoch",
    logging_steps=3,
    disable_tqdm=True,
    use_cpu=True,
)
model = BertForSequenceClassification(config)
trainer = Trainer(model, arguments, train_dataset=train_set, eval_dataset=validation_set, compute_metrics=metrics)
trainer.train()
trainer.save_model("final")

reloaded = BertForSequenceClassification.from_pretrained("final")
tested = Trainer(reloaded, arguments, eval_dataset=test_set, compute_metrics=metrics).predict(test_set).metrics
print(f"test_loss {tested['test_loss']:.5f} test_accuracy {tested['test_accuracy']:.4f}")
