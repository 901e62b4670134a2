"""Full-batch graph convolutional network for semi-supervised node classification."""

import torch
import torch.nn.functional as F


class GCN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lin1 = torch.nn.Linear(12, 16)
        self.lin2 = torch.nn.Linear(16, 3)

    def forward(self, x, adj):
        x = F.relu(adj @ self.lin1(x))
        x = F.dropout(x, 0.5, self.training)
        return F.log_softmax(adj @ self.lin2(x), dim=1)


torch.manual_seed(42)
n = 90
y = torch.randint(3, (n,))
x = torch.randn(n, 12) + torch.randn(3, 12)[y]
edges = torch.rand(n, n) < torch.where(y[:, None] == y[None], 0.1, 0.01)
adj = (edges | edges.T | torch.eye(n, dtype=torch.bool)).float()
scale = adj.sum(1).rsqrt()
adj = scale[:, None] * adj * scale[None]
train_mask = torch.arange(n) < 40

model = GCN()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for _epoch in range(25):
    model.train()
    optimizer.zero_grad()
    F.nll_loss(model(x, adj)[train_mask], y[train_mask]).backward()
    optimizer.step()
    model.eval()
    with torch.no_grad():
        accuracy = (model(x, adj).argmax(1) == y)[~train_mask].float().mean()
print(f"Accuracy: {accuracy:.4f}")
