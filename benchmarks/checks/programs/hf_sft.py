"""Supervised fine-tuning of a tiny Llama on prompt and answer pairs with the Hugging Face Trainer."""

import random

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

PAD_ID, SEP_ID, EOS_ID, MAX_LEN = 0, 1, 2, 24


def make_example():
    prompt = [random.randrange(3, 64) for _ in range(random.randint(6, 10))]
    return {"prompt": [*prompt, SEP_ID], "answer": [*sorted(prompt), EOS_ID]}


def collate(features):
    batch = {"input_ids": [], "attention_mask": [], "labels": []}
    for feature in features:
        ids = (feature["prompt"] + feature["answer"])[:MAX_LEN]
        labels = ([-100] * len(feature["prompt"]) + feature["answer"])[:MAX_LEN]
        missing = MAX_LEN - len(ids)
        batch["input_ids"].append(ids + [PAD_ID] * missing)
        batch["attention_mask"].append([1] * len(ids) + [0] * missing)
        batch["labels"].append(labels + [-100] * missing)
    return {key: torch.tensor(value) for key, value in batch.items()}


def main():
    set_seed(11)
    examples = [make_example() for _ in range(96)]
    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=4,
        max_position_embeddings=32,
        pad_token_id=PAD_ID,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    args = TrainingArguments(
        output_dir="sft-out",
        max_steps=20,
        per_device_train_batch_size=8,
        learning_rate=2e-3,
        warmup_steps=2,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        logging_steps=10,
        report_to=[],
        use_cpu=True,
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    trainer = Trainer(model, args, data_collator=collate, train_dataset=examples[:80], eval_dataset=examples[80:])
    trainer.train()


if __name__ == "__main__":
    main()
