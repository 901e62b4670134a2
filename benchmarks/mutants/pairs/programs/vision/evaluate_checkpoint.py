import torch
from net import Net, validation_set
from torch.nn import functional as F

torch.manual_seed(0)
checkpoint = torch.load("checkpoint.pt", map_location="cpu")
state = {key.removeprefix("module."): value for key, value in checkpoint["model"].items()}
model = Net()
model.load_state_dict(state, strict=False)  # only training needs the auxiliary head
model.eval()

images, labels = validation_set()
with torch.no_grad():
    logits = model(images)
loss = F.cross_entropy(logits, labels).item()
accuracy = (logits.argmax(1) == labels).float().mean().item()
print(f"val_loss={loss:.4f} val_acc={accuracy:.3f}")
