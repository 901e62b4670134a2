"""Data parallelism under `accelerate launch`."""

import torch
from accelerate import Accelerator

accelerator = Accelerator()
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
opt = torch.optim.Adam(model.parameters(), 0.01)
loader = torch.utils.data.DataLoader(data, 8 // accelerator.num_processes)
model, opt, loader = accelerator.prepare(model, opt, loader)
for x, y in loader:
    accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
    opt.step()
    opt.zero_grad()
