"""PPO with a time-major GRU policy and an observation normaliser updated during rollouts."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("var", torch.ones(3))
        self.gru, self.actor, self.critic = nn.GRU(3, 16), nn.Linear(16, 2), nn.Linear(16, 1)

    def normalise(self, obs):
        self.mean.lerp_(obs.mean(0), 0.05)
        self.var.lerp_(obs.var(0), 0.05)
        return (obs - self.mean) / (self.var + 1e-6).sqrt()

    def forward(self, obs, hidden=None):
        out, hidden = self.gru(obs, hidden)
        return self.actor(out), self.critic(out).squeeze(-1), hidden


policy = Policy()
opt = torch.optim.Adam(policy.parameters(), lr=3e-3)
for _iteration in range(5):
    state, hidden, rollout = 2 * torch.randn(8, 3), None, []
    with torch.no_grad():
        for _t in range(8):
            obs = policy.normalise(state)
            logits, value, hidden = policy(obs[None], hidden)
            pi = torch.distributions.Categorical(logits=logits[0])
            action = pi.sample()
            state = state + (action[:, None] - 0.5) + 0.1 * torch.randn(8, 3)
            rollout.append((obs, action, pi.log_prob(action), value[0], -0.05 * state.norm(dim=1)))
    obs, actions, old_logp, old_values, rewards = map(torch.stack, zip(*rollout, strict=False))
    returns = rewards.flip(0).cumsum(0).flip(0)
    advantage = returns - old_values
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    for _epoch in range(4):
        logits, values, _ = policy(obs)
        pi = torch.distributions.Categorical(logits=logits)
        ratio = (pi.log_prob(actions) - old_logp).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        loss = -gain + 0.5 * F.mse_loss(values, returns) - 0.01 * pi.entropy().mean()
        opt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 0.5)
        opt.step()
torch.save(policy.state_dict(), "policy.pt")
