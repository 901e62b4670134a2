"""Mixed-precision multi-label classifier with a GradScaler and gradient clipping."""

import torch

torch.manual_seed(3)
inputs = torch.randn(384, 20)
targets = (inputs @ torch.randn(20, 6) > 0).float()
train_x, train_y, test_x, test_y = inputs[:320], targets[:320], inputs[320:], targets[320:]

net = torch.nn.Sequential(torch.nn.Linear(20, 48), torch.nn.LayerNorm(48), torch.nn.GELU(), torch.nn.Linear(48, 6))
bce = torch.nn.BCEWithLogitsLoss()
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)

for epoch in range(3):
    order = torch.randperm(len(train_x))
    for idx in order.split(32):
        with torch.autocast("cpu", dtype=torch.float16):
            output = net(train_x[idx])
            loss = bce(output, train_y[idx])
        scaler.scale(loss).backward()
        scaler.unscale_(opt)
        torch.nn.utils.clip_grad_norm_(net.parameters(), max_norm=1.0)
        scaler.step(opt)
        scaler.update()
        opt.zero_grad()
    print(f"epoch {epoch} loss {loss.item():.4f} scale {scaler.get_scale()}")

net.eval()
with torch.no_grad():
    print("accuracy", ((net(test_x) > 0) == test_y.bool()).float().mean().item())
torch.save({"model": net.state_dict(), "optimizer": opt.state_dict(), "scaler": scaler.state_dict()}, "amp.pt")
