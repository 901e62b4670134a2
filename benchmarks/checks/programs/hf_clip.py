"""A tiny Hugging Face CLIPModel trained on padded captions, with a clamped temperature."""

import torch
from transformers import CLIPConfig, CLIPModel

torch.manual_seed(0)
tower = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4}
text = dict(tower, vocab_size=40, max_position_embeddings=10, pad_token_id=0, bos_token_id=38, eos_token_id=39)
model = CLIPModel(
    CLIPConfig(text_config=text, vision_config=dict(tower, image_size=8, patch_size=4), projection_dim=16)
)


def batch(n=12):
    ids, ends = torch.randint(1, 38, (n, 10)), torch.randint(4, 10, (n, 1))
    ids[:, 0] = 38
    ids.scatter_(1, ends, 39)
    mask = (torch.arange(10) <= ends).long()
    pixels = torch.randn(n, 3, 8, 8) + ids[:, 1].view(n, 1, 1, 1) / 20 - 1
    return {"input_ids": ids * mask, "attention_mask": mask, "pixel_values": pixels}


val = batch()
opt = torch.optim.AdamW(model.parameters(), lr=1e-3)
for step in range(16):
    model.train()
    model(**batch(), return_loss=True).loss.backward()
    opt.step()
    opt.zero_grad()
    with torch.no_grad():
        model.logit_scale.clamp_(0, 4.6052)
        if step % 8 == 7:
            model.eval()
            print((model(**val).logits_per_image.argmax(1) == torch.arange(12)).float().mean().item())
model.save_pretrained("clip")
