"""Image classifier with BatchNorm, augmentation in DataLoader workers, validation and checkpoints."""

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, Dataset


class Images(Dataset):
    def __init__(self, images, labels, augment=False):
        self.images = images
        self.labels = labels
        self.augment = augment

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        img = self.images[index]
        if self.augment:
            if np.random.rand() < 0.5:
                img = img[:, :, ::-1]
            noise = np.random.normal(0, 0.1, img.shape)
            img = img + noise
        return torch.tensor(img, dtype=torch.float32), int(self.labels[index])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(16)
        self.dropout = nn.Dropout(0.25)
        self.fc = nn.Linear(16 * 3 * 3, 4)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 2)
        x = F.max_pool2d(F.relu(self.bn2(self.conv2(x))), 2)
        x = self.dropout(torch.flatten(x, 1))
        return self.fc(x)


def train(model, loader, criterion, optimizer):
    model.train()
    for inputs, labels in loader:
        optimizer.zero_grad()
        outputs = model(inputs)
        loss = criterion(outputs, labels)
        loss.backward()
        optimizer.step()


def validate(model, loader):
    model.eval()
    correct = 0
    with torch.no_grad():
        for inputs, labels in loader:
            predicted = model(inputs).argmax(dim=1)
            correct += predicted.eq(labels).sum().item()
    return correct / len(loader.dataset)


def main():
    torch.manual_seed(42)
    np.random.seed(42)
    labels = np.random.randint(0, 4, 176)
    images = np.random.randn(176, 3, 12, 12) + 0.3 * labels[:, None, None, None]
    train_set = Images(images[:128], labels[:128], augment=True)
    val_set = Images(images[128:], labels[128:])
    train_loader = DataLoader(train_set, batch_size=16, shuffle=True, num_workers=2)
    val_loader = DataLoader(val_set, batch_size=16)
    model = Net()
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, gamma=0.5)
    for epoch in range(3):
        train(model, train_loader, criterion, optimizer)
        acc = validate(model, val_loader)
        scheduler.step()
        print(f"Epoch {epoch}: accuracy {acc:.1%}")
        state = model.state_dict()
        torch.save({"epoch": epoch, "state_dict": state, "acc": acc}, "checkpoint.pth")


if __name__ == "__main__":
    main()
