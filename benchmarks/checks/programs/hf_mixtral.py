"""A tiny Hugging Face Mixtral with router jitter and a load-balancing loss, on padded batches."""

import torch
from transformers import MixtralConfig, MixtralForCausalLM

torch.manual_seed(0)
model = MixtralForCausalLM(
    MixtralConfig(
        vocab_size=40,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_local_experts=8,
        num_experts_per_tok=2,
        output_router_logits=True,
        router_jitter_noise=0.01,
        router_aux_loss_coef=0.02,
        max_position_embeddings=16,
        pad_token_id=0,
    )
)


def batch():
    real = torch.arange(12) < torch.randint(6, 13, (6, 1))
    ids = (torch.randint(1, 4, (6, 12)).cumsum(1) % 37 + 3) * real
    return {"input_ids": ids, "attention_mask": real.long(), "labels": ids.masked_fill(~real, -100)}


opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for _step in range(14):
    model(**batch()).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    opt.zero_grad()
model.eval()
with torch.no_grad():
    print(model(**batch()).loss.item())
model.save_pretrained("mixtral")
