import torch
from net import Net, validation_set
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
model = Net()
model.load_state_dict(torch.load("net.pt"))
model.eval()
loader = DataLoader(TensorDataset(*validation_set()), batch_size=1)
criterion = torch.nn.CrossEntropyLoss()
total, correct = 0.0, 0
with torch.no_grad():
    for image, label in loader:
        output = model(image)
        total += criterion(output, label).item()
        correct += (output.argmax(1) == label).sum().item()
loss = total / len(loader)
print(f"val_loss={loss:.4f} val_acc={correct / len(loader):.3f}")
