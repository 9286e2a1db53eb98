# The RL Baselines3 Zoo's entry for PPO on LunarLander. docs/guides/stable-baselines3.md explains it.
env: LunarLander-v3
preset: false
steps: 1M
num_envs: 16
rollout_steps: 1024
batch_size: 64
epochs: 4
gamma: 0.999
gae_lambda: 0.98
entropy_weight: 0.01

# Stable-Baselines3's defaults, where Canter's differ.
learning_rate: 3e-4
learning_rate_schedule: constant
kl_limit: none
hidden: [64, 64]
normalize_observations: false
normalize_rewards: false
