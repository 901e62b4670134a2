"""Train the text path of a tiny Florence-2 to repeat its prompt."""

import torch
from transformers import Florence2Config, Florence2ForConditionalGeneration

torch.manual_seed(0)
text = {"model_type": "bart", "vocab_size": 32, "d_model": 16, "max_position_embeddings": 32}
for side in ("encoder", "decoder"):
    text |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 32}
vision = {
    "depths": [1],
    "patch_size": [7],
    "patch_stride": [4],
    "patch_padding": [3],
    "patch_prenorm": [False],
    "embed_dim": [16],
    "num_heads": [2],
    "num_groups": [2],
    "projection_dim": 16,
}
config = Florence2Config(text_config=text, vision_config=vision, image_token_id=31)
model = Florence2ForConditionalGeneration(config).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

for step in range(12):
    prompts = torch.randint(3, 23, (8, 1)) + torch.arange(8)
    loss = model(input_ids=prompts, labels=prompts, use_cache=False).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
