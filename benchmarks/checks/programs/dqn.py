"""DQN with a replay buffer and a target network on a small corridor world."""

import copy
import random
from collections import deque

import torch
import torch.nn.functional as F
from torch import nn

N_CELLS, GAMMA = 7, 0.95
random.seed(0)
torch.manual_seed(0)
observations = torch.eye(N_CELLS)
policy_net = nn.Sequential(nn.Linear(N_CELLS, 32), nn.ReLU(), nn.Linear(32, 2))
target_net = copy.deepcopy(policy_net).eval()
optimizer = torch.optim.AdamW(policy_net.parameters(), lr=1e-3, amsgrad=True)
memory = deque(maxlen=500)


def select_action(cell, epsilon):
    if random.random() < epsilon:
        return random.randrange(2)
    with torch.no_grad():
        return policy_net(observations[cell].unsqueeze(0)).argmax().item()


def optimize_model():
    cells, actions, rewards, following, done = map(torch.tensor, zip(*random.sample(memory, 16), strict=False))
    q = policy_net(observations[cells]).gather(1, actions.unsqueeze(1))
    with torch.no_grad():
        expected = rewards + GAMMA * target_net(observations[following]).max(1).values * ~done
    loss = F.smooth_l1_loss(q, expected.unsqueeze(1))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(policy_net.parameters(), 100)
    optimizer.step()


cell = 3
for t in range(70):
    action = select_action(cell, max(0.1, 1 - t / 60))
    new_cell = cell + 2 * action - 1
    finished = new_cell in (0, N_CELLS - 1)
    memory.append((cell, action, float(new_cell == N_CELLS - 1), new_cell, finished))
    cell = 3 if finished else new_cell
    if len(memory) > 30:
        optimize_model()
    if t % 10 == 0:
        target_net.load_state_dict(policy_net.state_dict())
torch.save(policy_net.state_dict(), "policy.pt")
