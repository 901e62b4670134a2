"""Fine-tunes LoRA adapters on a Llama with bf16 weights, and merges them."""

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments, set_seed

set_seed(2)


def examples(count):
    rows = (torch.randint(40, (count, 1)) + 3 * torch.arange(12)) % 40
    prompt = torch.arange(12) < 4
    return [{"input_ids": row, "labels": row.masked_fill(prompt, -100)} for row in rows]


def base_model():
    return AutoModelForCausalLM.from_pretrained("base", dtype=torch.bfloat16, attn_implementation="sdpa")


config = LlamaConfig(
    vocab_size=40,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.1,
)
AutoModelForCausalLM.from_config(config).save_pretrained("base")
train_set, validation_set = examples(40), examples(16)
adapters = LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "v_proj", "down_proj"], task_type="CAUSAL_LM")
model = get_peft_model(base_model(), adapters)
arguments = TrainingArguments(
    output_dir="checkpoints",
    num_train_epochs=2,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,
    learning_rate=1e-2,
    lr_scheduler_type="cosine",
    weight_decay=0.01,
    optim="adamw_torch_fused",
    gradient_checkpointing=False,
    eval_strategy="epoch",
    save_strategy="no",
    logging_steps=5,
    disable_tqdm=True,
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=train_set, eval_dataset=validation_set).train()
model.save_pretrained("adapter")

merged = PeftModel.from_pretrained(base_model(), "adapter").merge_and_unload()
merged.save_pretrained("merged")
Trainer(merged, arguments, eval_dataset=examples(16)).evaluate(metric_key_prefix="test")
