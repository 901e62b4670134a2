"""Advantage actor-critic on a vectorised point-mass task."""

import torch
import torch.nn as nn
from torch.distributions import Categorical


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 32), nn.Tanh())
        self.actor = nn.Linear(32, 3)
        self.critic = nn.Linear(32, 1)

    def forward(self, obs):
        hidden = self.body(obs)
        dist = Categorical(probs=self.actor(hidden).softmax(-1))
        action = dist.sample()
        return action, dist.log_prob(action), dist.entropy(), self.critic(hidden).squeeze(-1)


def env_step(obs, action):
    velocity = 0.9 * obs[:, 1] + 0.1 * (action - 1)
    position = (obs[:, 0] + velocity).clamp(-2, 2)
    return torch.stack([position, velocity], dim=1), -position.abs()


torch.manual_seed(4)
agent = Agent()
optimizer = torch.optim.RMSprop(agent.parameters(), lr=7e-4, eps=1e-5)
obs = torch.randn(8, 2)
for _update in range(20):
    rollout = []
    for _ in range(5):
        action, log_prob, entropy, value = agent(obs)
        obs, reward = env_step(obs, action)
        rollout.append((log_prob, entropy, value, reward))
    with torch.no_grad():
        returns = agent(obs)[-1]
    loss = 0.0
    for log_prob, entropy, value, reward in reversed(rollout):
        returns = reward + 0.95 * returns
        advantage = returns - value
        loss = loss + (-log_prob * advantage.detach() + 0.5 * advantage.pow(2) - 0.01 * entropy).mean()
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
    optimizer.step()
print("mean reward", reward.mean().item())
