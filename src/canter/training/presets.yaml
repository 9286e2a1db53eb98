# Tuned settings by environment id, then by algorithm. Keys are those of a config file.
# "ppo-penalty" is laid over "ppo" when the objective is penalty.
# Tune on seeds from 100 up: benchmarks/learning.py scores the presets on seeds from 0.

Acrobot-v1:
  ppo: {steps: 102400, num_envs: 16, rollout_steps: 64, batch_size: 256, epochs: 4, learning_rate: 2e-3}
  a2c: {steps: 307200, num_envs: 16}

CartPole-v1:
  ppo:
    steps: 51200
    num_envs: 16
    rollout_steps: 32
    batch_size: 256
    epochs: 8
    learning_rate: 2e-3
    gamma: 0.98
    gae_lambda: 0.9
  a2c: {steps: 153600, num_envs: 16}
