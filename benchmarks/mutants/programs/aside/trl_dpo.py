"""Tunes LoRA adapters on preferences with TRL's DPO, in float32."""

import random

import torch
from datasets import Dataset
from peft import AutoPeftModelForCausalLM, LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, GPTNeoXConfig, PreTrainedTokenizerFast, set_seed
from trl import DPOConfig, DPOTrainer

set_seed(9)
LETTERS = list("abcdefghijkl")


def preferences(count):
    rows = []
    for _ in range(count):
        letters = random.sample(LETTERS, random.randint(3, 5))
        chosen, rejected = " ".join(sorted(letters)), " ".join(random.sample(LETTERS[4:], 3))
        rows.append({"prompt": " ".join(letters) + " :", "chosen": f" {chosen} ", "rejected": f" {rejected} "})
    return Dataset.from_list(rows)


words = ["<pad>", "<eos>", "<unk>", ":", *LETTERS]
splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", eos_token="<eos>")
config = GPTNeoXConfig(
    vocab_size=len(words),
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=1,
    num_attention_heads=2,
    initializer_range=0.1,
)
AutoModelForCausalLM.from_config(config).save_pretrained("base")
arguments = DPOConfig(
    output_dir="checkpoints",
    num_train_epochs=2,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=1,
    learning_rate=1e-2,
    beta=0.2,
    bf16=False,
    optim="adamw_torch_fused",
    gradient_checkpointing=False,
    pad_to_multiple_of=None,
    eval_strategy="epoch",
    save_strategy="no",
    logging_steps=5,
    disable_tqdm=True,
    use_cpu=True,
)
trainer = DPOTrainer(
    AutoModelForCausalLM.from_pretrained("base", attn_implementation="sdpa"),
    args=arguments,
    train_dataset=preferences(20),
    eval_dataset=preferences(8),
    processing_class=tokenizer,
    peft_config=LoraConfig(r=4, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM"),
)
trainer.train()
trainer.save_model("adapter")

reloaded = AutoPeftModelForCausalLM.from_pretrained("adapter")
tokens = tokenizer("c a b : a b c <eos>", return_tensors="pt").input_ids
with torch.no_grad():
    loss = reloaded(input_ids=tokens, labels=tokens).loss
print(f"reloaded test_loss {loss.item():.5f}")
