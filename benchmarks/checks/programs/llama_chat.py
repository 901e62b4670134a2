"""Answer-only fine-tuning of a tiny Llama with gradient checkpointing and a loss computed outside the model."""

import torch
import torch.nn.functional as F
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
lm = LlamaForCausalLM(
    LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        pad_token_id=0,
        use_cache=False,
    )
)
lm.gradient_checkpointing_enable()
lm.train()
opt = torch.optim.AdamW(lm.parameters(), lr=1e-3, weight_decay=0.01)
pos = torch.arange(16)

for _step in range(12):
    total_len = torch.randint(10, 17, (4, 1))
    prompt_len = torch.randint(3, 7, (4, 1))
    real = pos < total_len
    tokens = torch.randint(3, 64, (4, 16)) * real
    labels = tokens.clone()
    labels[(pos < prompt_len) | ~real] = -100
    logits = lm(input_ids=tokens, attention_mask=real.long()).logits
    loss = F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
    loss.backward()
    opt.step()
    opt.zero_grad()
print(float(loss.detach()))
lm.save_pretrained("llama-out")
