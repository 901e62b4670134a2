"""Double DQN with noisy layers, a replay buffer and a target network."""

import copy
import random

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
random.seed(0)


class NoisyLinear(nn.Linear):
    def __init__(self, n_in, n_out):
        super().__init__(n_in, n_out)
        self.sigma = nn.Parameter(torch.full((n_out, n_in), 0.05))

    def forward(self, x):
        weight = self.weight + self.sigma * torch.randn_like(self.sigma) if self.training else self.weight
        return F.linear(x, weight, self.bias)


online = nn.Sequential(nn.Linear(3, 24), nn.ReLU(), NoisyLinear(24, 24), nn.ReLU(), NoisyLinear(24, 6))
target = copy.deepcopy(online)
opt = torch.optim.Adam(online.parameters(), lr=2e-3)
moves = 0.2 * torch.cat([torch.eye(3), -torch.eye(3)])
replay, state = [], torch.randn(3)
for t in range(120):
    with torch.no_grad():
        action = online(state[None])[0].argmax()
    following = state + moves[action]
    done = t % 10 == 9
    replay.append((state, action, -following.norm(), following, torch.tensor(float(done))))
    state = torch.randn(3) if done else following
    if t >= 30 and t % 3 == 0:
        s, a, r, s2, d = map(torch.stack, zip(*random.sample(replay, 16), strict=False))
        with torch.no_grad():
            goal = r + 0.9 * (1 - d) * target(s2).gather(1, online(s2).argmax(1, keepdim=True)).squeeze(1)
        loss = F.smooth_l1_loss(online(s).gather(1, a[:, None]).squeeze(1), goal)
        opt.zero_grad()
        loss.backward()
        opt.step()
    if t % 25 == 0:
        target.load_state_dict(online.state_dict())
online.eval()
with torch.no_grad():
    print(online(torch.randn(16, 3)).max(1).values.mean().item())
torch.save({"online": online.state_dict(), "target": target.state_dict()}, "dqn.pt")
