"""Trains a diffusion model under bf16 autocast, and samples from its saved moving average."""

import torch
from diffusers import DDIMScheduler, DDPMScheduler, UNet2DModel
from diffusers.optimization import get_scheduler
from diffusers.training_utils import EMAModel, compute_snr
from torch.utils.data import DataLoader

EPOCHS = 2
torch.manual_seed(6)


def pictures(count):
    ramp = torch.linspace(-1, 1, 8)
    return torch.tanh(torch.randn(count, 1, 1, 1) * ramp + torch.randn(count, 1, 1, 1) * ramp[:, None])


def denoising_loss(model, clean):
    noise = torch.randn_like(clean)
    times = torch.randint(noising.config.num_train_timesteps, (len(clean),))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        predicted = model(noising.add_noise(clean, noise, times), times).sample
    ratio = compute_snr(noising, times)
    errors = (predicted.float() - noise).square().mean((1, 2, 3))
    return (errors * ratio.clamp(max=5.0) / ratio).mean()


model = UNet2DModel(
    sample_size=8,
    in_channels=1,
    out_channels=1,
    layers_per_block=1,
    block_out_channels=(8, 8),
    down_block_types=("DownBlock2D", "DownBlock2D"),
    up_block_types=("UpBlock2D", "UpBlock2D"),
    norm_num_groups=2,
    attention_head_dim=4,
)
noising = DDPMScheduler(num_train_timesteps=100, beta_end=0.1)
loader = DataLoader(pictures(20), batch_size=4, shuffle=True, num_workers=0)
held_out = pictures(8)
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.01, fused=False)
schedule = get_scheduler("cosine", optimizer, num_warmup_steps=1, num_training_steps=EPOCHS * len(loader))
average = EMAModel(model.parameters(), decay=0.9, foreach=False)

for epoch in range(EPOCHS):
    model.train()
    for clean in loader:
        loss = denoising_loss(model, clean)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        average.step(model.parameters())
    model.eval()
    with torch.no_grad():
        validated = denoising_loss(model, held_out)
    print(f"epoch {epoch} loss {loss.item():.5f} val_loss {validated.item():.5f}")

average.copy_to(model.parameters())
model.save_pretrained("unet")
reloaded = UNet2DModel.from_pretrained("unet")
sampler = DDIMScheduler.from_config(noising.config)
sampler.set_timesteps(3)
samples = torch.randn(4, 1, 8, 8)
with torch.no_grad():
    for time in sampler.timesteps:
        samples = sampler.step(reloaded(samples, time).sample, time, samples).prev_sample
torch.save(samples, "samples.pt")
print(f"sample_variance {samples.var().item():.5f}")
