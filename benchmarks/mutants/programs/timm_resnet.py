"""Trains a ResNet with timm's mixup, optimizer, schedule and moving average, in float32."""

import torch
from timm.data import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.models import load_checkpoint
from timm.models.resnet import BasicBlock, ResNet
from timm.optim import create_optimizer_v2
from timm.scheduler import CosineLRScheduler
from timm.utils import AverageMeter, ModelEmaV3, accuracy, dispatch_clip_grad, random_seed
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 3
random_seed(5)
patterns = torch.randn(4, 3, 16, 16)


def images(count):
    labels = torch.randint(4, (count,))
    return TensorDataset(patterns[labels] + 0.8 * torch.randn(count, 3, 16, 16), labels)


def network():
    return ResNet(BasicBlock, (1, 1, 1, 1), num_classes=4, channels=(8, 8, 16, 16), output_stride=8, drop_rate=0.1)


@torch.no_grad()
def validate(model, loader):
    model.eval()
    losses, top1 = AverageMeter(), AverageMeter()
    for inputs, labels in loader:
        logits = model(inputs)
        losses.update(torch.nn.functional.cross_entropy(logits, labels).item(), len(labels))
        top1.update(accuracy(logits, labels)[0].item(), len(labels))
    return f"loss {losses.avg:.5f} accuracy {top1.avg:.2f}"


train_loader = DataLoader(images(32), batch_size=8, shuffle=True, num_workers=0)
validation_loader = DataLoader(images(20), batch_size=8)
model = network()
average = ModelEmaV3(model, decay=0.8, foreach=True)
optimizer = create_optimizer_v2(model, "sgd", lr=0.05, momentum=0.9, weight_decay=5e-3, foreach=False)
schedule = CosineLRScheduler(optimizer, t_initial=EPOCHS, lr_min=1e-3, warmup_t=1, warmup_lr_init=0.01)
mixup = Mixup(mixup_alpha=0.4, cutmix_alpha=1.0, label_smoothing=0.1, num_classes=4)
criterion = SoftTargetCrossEntropy()

for epoch in range(EPOCHS):
    model.train()
    for inputs, labels in train_loader:
        inputs, targets = mixup(inputs, labels)
        loss = criterion(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        dispatch_clip_grad(model.parameters(), 2.0)
        optimizer.step()
        average.update(model)
    schedule.step(epoch + 1)
    print(f"epoch {epoch} validation:", validate(model, validation_loader))

torch.save({"state_dict": model.state_dict(), "state_dict_ema": average.module.state_dict()}, "last.pth")
reloaded = network()
load_checkpoint(reloaded, "last.pth", use_ema=True)
print("test of the average:", validate(reloaded, DataLoader(images(20), batch_size=8)))
