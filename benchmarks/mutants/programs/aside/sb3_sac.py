"""Swings up a pendulum with Stable-Baselines3's SAC, in float32."""

import gymnasium
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor


def pendulum():
    return Monitor(gymnasium.make("Pendulum-v1", max_episode_steps=10))


def evaluate(agent):
    environment = pendulum()
    environment.reset(seed=12)
    mean, spread = evaluate_policy(agent, environment, n_eval_episodes=2)
    print(f"mean_reward {mean:.4f} std_reward {spread:.4f}")


model = SAC(
    "MlpPolicy",
    pendulum(),
    learning_rate=5e-3,
    buffer_size=200,
    learning_starts=16,
    batch_size=16,
    tau=0.05,
    gamma=0.95,
    train_freq=4,
    replay_buffer_kwargs={"handle_timeout_termination": True},
    policy_kwargs={"net_arch": [16, 16], "optimizer_kwargs": {"foreach": False}},
    seed=11,
    device="cpu",
    verbose=1,
)
for _ in range(2):
    model.learn(total_timesteps=28, log_interval=2, reset_num_timesteps=False)
    evaluate(model)
model.save("agent")
evaluate(SAC.load("agent", device="cpu"))
