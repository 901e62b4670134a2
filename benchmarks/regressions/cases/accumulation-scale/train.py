"""Train a tiny Llama under the Trainer with unclipped SGD, accumulating batches of equal length."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)
sequences = torch.randint(3, 16, (96, 1)) + torch.arange(16)

arguments = TrainingArguments(
    output_dir="out",
    max_steps=12,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=4,
    optim="sgd",
    learning_rate=0.05,
    max_grad_norm=0,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
    seed=0,
)
Trainer(model=model, args=arguments, train_dataset=[{"input_ids": s, "labels": s} for s in sequences]).train()
