"""Swings up a pendulum with Stable-Baselines3's PPO, in float32."""

import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=12)


environment = VecNormalize(make_vec_env(pendulum, n_envs=2, seed=7), gamma=0.95)
model = PPO(
    "MlpPolicy",
    environment,
    n_steps=16,
    batch_size=16,
    n_epochs=2,
    learning_rate=lambda remaining: 1e-3 + 4e-3 * remaining,
    gamma=0.95,
    gae_lambda=0.9,
    ent_coef=0.01,
    policy_kwargs={"net_arch": [16, 16], "optimizer_kwargs": {"eps": 1e-5, "foreach": False}},
    seed=7,
    device="cpu",
    verbose=1,
)
model.learn(total_timesteps=96)
model.save("agent")
environment.save("statistics.pkl")

testing = VecNormalize.load("statistics.pkl", make_vec_env(pendulum, seed=8))
testing.training = False
testing.norm_reward = False
mean, spread = evaluate_policy(PPO.load("agent", device="cpu"), testing, n_eval_episodes=3)
print(f"mean_reward {mean:.4f} std_reward {spread:.4f}")
