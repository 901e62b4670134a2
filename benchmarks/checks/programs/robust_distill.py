"""Train a teacher, then distil it into a student on PGD adversarial examples."""

import torch
import torch.nn as nn
import torch.nn.functional as F


def pgd(net, x, y, eps=0.1, steps=2):
    net.eval()
    delta = torch.empty_like(x).uniform_(-eps, eps)
    for _ in range(steps):
        delta.requires_grad_()
        F.cross_entropy(net(x + delta), y).backward()
        delta = (delta.detach() + eps / 2 * delta.grad.sign()).clamp(-eps, eps)
    return x + delta


torch.manual_seed(9)
X = torch.randn(544, 10)
Y = X[:, :4].argmax(1)
loader = torch.utils.data.DataLoader(list(zip(X[:512], Y[:512], strict=False)), batch_size=32, shuffle=True)
teacher = nn.Sequential(nn.Linear(10, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 4))
student = nn.Sequential(nn.Linear(10, 16, bias=False), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4))

opt = torch.optim.Adam(teacher.parameters(), 1e-2)
for x, y in loader:
    opt.zero_grad()
    F.cross_entropy(teacher(x), y).backward()
    opt.step()
teacher.eval()

T = 3.0
opt = torch.optim.SGD(student.parameters(), 0.05, momentum=0.9, nesterov=True)
for x, y in loader:
    x_adv = pgd(student, x, y)
    student.train()
    with torch.no_grad():
        soft = F.softmax(teacher(x) / T, dim=1)
    logits = student(x_adv)
    kd = F.kl_div(F.log_softmax(logits / T, dim=1), soft, reduction="batchmean") * T * T
    loss = 0.5 * kd + 0.25 * F.cross_entropy(logits, y) + 0.25 * F.cross_entropy(logits, soft)
    opt.zero_grad()
    loss.backward()
    opt.step()

x_test = pgd(student, X[512:], Y[512:])
with torch.no_grad():
    print("robust accuracy", (student(x_test).argmax(1) == Y[512:]).float().mean().item())
torch.save(student.state_dict(), "student.pt")
