"""Train a tiny GIT captioner on random images, with captions that count upwards."""

import torch
from transformers import GitConfig, GitForCausalLM

torch.manual_seed(0)
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
config = GitConfig(
    vision_config={**sizes, "image_size": 16, "patch_size": 8},
    vocab_size=32,
    max_position_embeddings=32,
    bos_token_id=1,
    eos_token_id=2,
    **sizes,
)
model = GitForCausalLM(config).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(12):
    images = torch.randn(8, 3, 16, 16)
    captions = torch.randint(3, 24, (8, 1)) + torch.arange(8)
    loss = model(input_ids=captions, pixel_values=images, labels=captions).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
