"""Clipped PPO on a continuous bandit, reusing each rollout for several epochs."""

import torch
from torch import nn
from torch.distributions import Normal

torch.manual_seed(0)
actor = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
log_std = nn.Parameter(torch.zeros(2))
trainable = [*actor.parameters(), *critic.parameters(), log_std]
opt = torch.optim.Adam(trainable, lr=3e-3, eps=1e-5)

for _update in range(4):
    obs = torch.randn(64, 4)
    with torch.no_grad():
        pi = Normal(actor(obs), log_std.exp())
        act = pi.sample()
        old_logp = pi.log_prob(act).sum(-1)
        ret = -(act - obs[:, :2]).square().sum(-1)
        adv = ret - critic(obs).flatten()
    for _ in range(3):
        for mb in torch.randperm(64).chunk(2):
            new = Normal(actor(obs[mb]), log_std.exp())
            ratio = (new.log_prob(act[mb]).sum(-1) - old_logp[mb]).exp()
            a = (adv[mb] - adv[mb].mean()) / (adv[mb].std() + 1e-8)
            pg = -torch.min(ratio * a, ratio.clamp(0.8, 1.2) * a).mean()
            vf = (critic(obs[mb]).view(-1) - ret[mb]).pow(2).mean()
            opt.zero_grad()
            (pg + 0.5 * vf - 0.01 * new.entropy().mean()).backward()
            nn.utils.clip_grad_norm_(trainable, 0.5)
            opt.step()
    print("return", ret.mean().item())
torch.save({"actor": actor.state_dict(), "critic": critic.state_dict(), "log_std": log_std}, "agent.pt")
