"""Train a tiny Qwen2 under the Trainer, with weight decay."""

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM, Trainer, TrainingArguments

torch.manual_seed(0)
config = Qwen2Config(
    vocab_size=32,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=2,
)
model = Qwen2ForCausalLM(config)
sequences = torch.randint(3, 16, (48, 1)) + torch.arange(16)

arguments = TrainingArguments(
    output_dir="out",
    max_steps=12,
    per_device_train_batch_size=4,
    learning_rate=1e-2,
    weight_decay=0.1,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
    use_cpu=True,
    seed=0,
)
Trainer(model=model, args=arguments, train_dataset=[{"input_ids": s, "labels": s} for s in sequences]).train()
print(f"mean norm weight {model.model.layers[0].input_layernorm.weight.mean().item():.6f}")
