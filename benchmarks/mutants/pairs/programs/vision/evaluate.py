import torch
from net import pretrained, validation_set
from torch.nn import functional as F

images, labels = validation_set()
model = pretrained()
with torch.no_grad():
    logits = torch.cat([model(batch) for batch in images.split(8)])
loss = F.cross_entropy(logits, labels).item()
accuracy = (logits.argmax(1) == labels).float().mean().item()
print(f"val_loss={loss:.4f} val_acc={accuracy:.3f}")
