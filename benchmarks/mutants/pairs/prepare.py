"""Writes the weights and inputs that a project's programs read. Runs in its folder: `prepare.py PROJECT`."""

import os
import sys

import numpy as np
import torch
import transformers as hf
from safetensors.torch import save_file

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}


@torch.no_grad()
def stirred(model):
    """Fresh weights would hide faults: biases are 0, norms are 1, and attention is flat."""
    for name, value in model.named_parameters():
        if value.ndim == 1 or name.endswith("original0"):
            value.add_(0.2 * torch.randn_like(value))
        else:
            value.normal_(std=1.2 * value[0].numel() ** -0.5)
    for name, value in model.named_buffers():
        if "running" in name:
            value.add_(torch.rand_like(value) - 0.6)
    return model.eval()


def tokens(rows=4, length=12):
    np.save("tokens.npy", torch.randint(3, 96, (rows, length)).numpy())
    with open("prompts.txt", "w") as file:
        for size in (7, 3, 5):
            print(*torch.randint(3, 96, (size,)).tolist(), file=file)


def lm():
    from model import GPT

    state = stirred(GPT()).state_dict()
    state["pos.weight"] *= 5  # or it would repeat one token, at any position
    torch.save(state, "gpt.pt")
    save_file({key: value for key, value in state.items() if key != "head.weight"}, "gpt.safetensors")
    names = [f"blocks.{index}.attn.proj" for index in range(2)]
    torch.save({name: (torch.randn(4, 32) * 0.2, torch.randn(32, 4) * 0.2) for name in names}, "lora.pt")
    tokens()


def vision():
    from net import Net

    model = stirred(Net())
    torch.save(model.state_dict(), "net.pt")
    wrapped = {f"module.{key}": value for key, value in model.state_dict().items()}
    torch.save({"epoch": 3, "model": wrapped | {"module.aux.weight": torch.randn(5, 8)}}, "checkpoint.pt")
    images = (torch.rand(16, 16, 16, 3) * torch.rand(16, 1, 1, 3) * 255).byte()
    np.savez("val.npz", images=images.numpy(), labels=torch.randint(5, (16,)).numpy())
    torch.onnx.export(model, (torch.randn(16, 3, 16, 16),), "net.onnx", input_names=["image"], external_data=False)


def vocoder():
    from vocoder import Vocoder

    torch.save(stirred(Vocoder()).state_dict(), "vocoder.pt")
    torch.save(torch.randn(2, 10, 24), "mel.pt")


def llama():
    from peft import LoraConfig, get_peft_model

    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
    config = hf.LlamaConfig(vocab_size=96, num_key_value_heads=2, rms_norm_eps=1e-5, **special, **SMALL)
    model = stirred(hf.LlamaForCausalLM(config))
    model.save_pretrained("base")
    lora = LoraConfig(r=4, lora_alpha=8, lora_dropout=0.1, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(model, lora).save_pretrained("adapter")
    tokens()


def gpt2():
    config = hf.GPT2Config(
        vocab_size=96, n_positions=32, n_embd=32, n_layer=2, n_head=4, bos_token_id=1, eos_token_id=2
    )
    stirred(hf.GPT2LMHeadModel(config)).save_pretrained("gpt2")
    tokens()


def bert():
    config = hf.BertConfig(vocab_size=96, max_position_embeddings=32, num_labels=3, **SMALL)
    stirred(hf.BertForSequenceClassification(config)).save_pretrained("bert")
    mask = torch.arange(10) < torch.tensor([10, 6, 8, 4, 9, 10])[:, None]
    batch = {"input_ids": torch.randint(3, 96, (6, 10)), "attention_mask": 1, "token_type_ids": torch.arange(10) > 2}
    torch.save({key: value * mask.long() for key, value in batch.items()}, "batch.pt")


def vit():
    config = hf.ViTConfig(image_size=12, patch_size=4, num_labels=7, **SMALL)
    stirred(hf.ViTForImageClassification(config)).save_pretrained("vit")
    np.save("pixels.npy", torch.randn(3, 3, 12, 12).numpy())


def t5():
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}
    config = hf.T5Config(vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, **buckets)
    stirred(hf.T5EncoderModel(config)).save_pretrained("t5")
    tokens()


if __name__ == "__main__":
    sys.path.insert(0, os.getcwd())
    torch.manual_seed(0)
    globals()[sys.argv[1]]()
