"""Train a tiny Llama under the Trainer, accumulating batches with unequal numbers of counted labels."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = LlamaConfig(vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
model = LlamaForCausalLM(config)

rows = []
for _ in range(48):
    tokens = torch.randint(3, 16, ()) + torch.arange(16)
    labels = tokens.clone()
    labels[: torch.randint(1, 15, ())] = -100
    rows.append({"input_ids": tokens, "labels": labels})

arguments = TrainingArguments(
    output_dir="out",
    max_steps=12,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    learning_rate=1e-2,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
    seed=0,
)
Trainer(model=model, args=arguments, train_dataset=rows).train()
