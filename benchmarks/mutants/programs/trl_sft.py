"""Teaches a Qwen2 to add with TRL's supervised fine-tuning, under bf16 autocast."""

import random

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen2Config, set_seed
from trl import SFTConfig, SFTTrainer

set_seed(3)


def sums(count):
    rows = []
    for _ in range(count):
        terms = [random.randrange(6) for _ in range(random.randint(2, 4))]
        rows.append({"prompt": " + ".join(map(str, terms)) + " =", "completion": f" it is {sum(terms)} "})
    return Dataset.from_list(rows)


words = ["<pad>", "<eos>", "<unk>", "+", "=", "it", "is", *map(str, range(25))]
splitter = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
splitter.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="<pad>", eos_token="<eos>")
config = Qwen2Config(
    vocab_size=len(words),
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    tie_word_embeddings=True,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
arguments = SFTConfig(
    output_dir="checkpoints",
    num_train_epochs=2,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=1,
    learning_rate=5e-3,
    weight_decay=0.1,
    warmup_steps=1,
    bf16=True,
    optim="adamw_torch_fused",
    gradient_checkpointing=False,
    pad_to_multiple_of=None,
    eval_strategy="epoch",
    save_strategy="no",
    logging_steps=5,
    disable_tqdm=True,
    use_cpu=True,
)
trainer = SFTTrainer(model, arguments, train_dataset=sums(40), eval_dataset=sums(16), processing_class=tokenizer)
trainer.train()
trainer.save_model("final")

reloaded = AutoModelForCausalLM.from_pretrained("final")
tokens = tokenizer("2 + 3 = it is 5 <eos>", return_tensors="pt").input_ids
with torch.no_grad():
    loss = reloaded(input_ids=tokens, labels=tokens).loss
print(f"reloaded test_loss {loss.item():.5f}")
