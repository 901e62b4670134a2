"""A tiny Llama trained on padded documents with the Hugging Face Trainer."""

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
PAD = 0
docs = [{"input_ids": torch.randint(1, 5, (int(n),)).cumsum(0) % 47 + 1} for n in torch.randint(8, 18, (144,))]


def collate(items):
    ids = pad_sequence([item["input_ids"] for item in items], batch_first=True, padding_value=PAD)
    mask = (ids != PAD).long()
    labels = ids.masked_fill(mask == 0, -100)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


config = LlamaConfig(
    vocab_size=48,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    max_position_embeddings=32,
    pad_token_id=PAD,
)
model = LlamaForCausalLM(config)
args = TrainingArguments(
    "out",
    max_steps=16,
    per_device_train_batch_size=8,
    learning_rate=2e-3,
    use_cpu=True,
    eval_strategy="steps",
    eval_steps=8,
    save_steps=16,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model=model, args=args, data_collator=collate, train_dataset=docs[:128], eval_dataset=docs[128:])
trainer.train()
