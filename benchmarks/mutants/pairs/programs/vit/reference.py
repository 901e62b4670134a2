import numpy as np
import torch
from transformers import ViTForImageClassification

model = ViTForImageClassification.from_pretrained("vit")
with torch.no_grad():
    logits = model(pixel_values=torch.from_numpy(np.load("pixels.npy"))).logits
for row in logits.tolist():
    print(" ".join(f"{value:.4f}" for value in row))
