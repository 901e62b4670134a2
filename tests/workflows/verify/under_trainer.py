"""A tiny language model under Hugging Face's Trainer, on texts of unequal length."""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

parser = argparse.ArgumentParser()
parser.add_argument("--resume", action="store_true")
parser.add_argument("--accum", type=int, default=1)
parser.add_argument("--only-model", action="store_true")
args = parser.parse_args()

set_seed(0)
rows = []
for length in torch.randint(3, 13, (256,)).tolist():
    tokens, mask = torch.randint(40, (12,)), torch.arange(12) < length
    rows.append({"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens.masked_fill(~mask, -100)})
config = LlamaConfig(vocab_size=40, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
settings = TrainingArguments(
    "saved",
    per_device_train_batch_size=8 // args.accum,
    gradient_accumulation_steps=args.accum,
    learning_rate=0.003,
    max_steps=60,
    save_steps=10,
    save_only_model=args.only_model,
    report_to=[],
    use_cpu=True,
    disable_tqdm=True,
)
Trainer(LlamaForCausalLM(config), settings, train_dataset=rows).train(resume_from_checkpoint=args.resume)
