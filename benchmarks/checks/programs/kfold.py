"""Three-fold cross-validation of a binary classifier, with a fresh model for each fold."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

rng = np.random.default_rng(0)
features = torch.from_numpy(rng.normal(size=(144, 9)).astype("float32"))
outcome = (features[:, :1] + features[:, 1:2] > 0).float()
dataset = TensorDataset(features, outcome)
folds = np.array_split(rng.permutation(len(dataset)), 3)


def run_fold(k):
    torch.manual_seed(0)
    train_ids = np.concatenate([fold for i, fold in enumerate(folds) if i != k])
    train_loader = DataLoader(Subset(dataset, train_ids.tolist()), batch_size=16, shuffle=True)
    model = nn.Sequential(nn.Linear(9, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(2):
        for xb, yb in train_loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(xb), yb).backward()
            optimizer.step()
    model.eval()
    torch.save(model.state_dict(), f"fold{k}.pt")
    with torch.no_grad():
        return ((model(features[folds[k]]) > 0).float() == outcome[folds[k]]).float().mean().item()


scores = [run_fold(k) for k in range(3)]
print(f"accuracy {np.mean(scores):.3f} +/- {np.std(scores):.3f}")
