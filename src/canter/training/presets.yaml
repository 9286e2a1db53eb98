# Tuned settings by environment id, then by algorithm. Keys are those of a config file.
# "Atari" stands for every game.
# Tune on seeds from 100 up: benchmarks/learning.py scores the presets on seeds from 0.

Acrobot-v1:
  ppo:
    steps: 153600
    num_envs: 16
    rollout_steps: 64
    batch_size: 256
    epochs: 4
    learning_rate: 2e-3
  a2c:
    steps: 409600
    num_envs: 16
    rollout_steps: 8
    activation: tanh

Atari:  # Schulman et al. 2017, with the minibatches and epochs of the RL Baselines3 Zoo.
  ppo:
    steps: 10240000
    batch_size: 256
    epochs: 4
    learning_rate: 2.5e-4
    clip_range: 0.1
    clip_schedule: linear
    entropy_weight: 0.01
    hidden: []
    shared_trunk: true
    normalize_rewards: false
    final_episodes: 10

CartPole-v1:
  ppo:
    steps: 65536
    num_envs: 16
    rollout_steps: 32
    batch_size: 256
    epochs: 8
    learning_rate: 2e-3
    gamma: 0.98
    gae_lambda: 0.9
  a2c:
    steps: 204800
    num_envs: 16
    rollout_steps: 8
    activation: tanh

LunarLander-v3:
  ppo:
    steps: 409600
    num_envs: 16
    rollout_steps: 256
    batch_size: 256
    epochs: 8
    gamma: 0.999
    gae_lambda: 0.98
    entropy_weight: 0.01

MountainCar-v0:
  ppo:
    steps: 716800
    num_envs: 16
    rollout_steps: 64
    batch_size: 256
    epochs: 4
    learning_rate: 2e-3
    gae_lambda: 0.98
    entropy_weight: 0.005
    noise_color: 1

MountainCarContinuous-v0:
  ppo:
    steps: 102400
    num_envs: 16
    batch_size: 256
    epochs: 4
    initial_std: 1
    noise_color: 1
  td3:
    steps: 50000
    num_envs: 10
    rollout_steps: 10
    hidden: [64, 64]
    warmup_steps: 20000
    updates_per_step: 0.5
    learning_rate: 5e-4
    critic_learning_rate: 2e-3
    tau: 0.05
    exploration_noise: 0.5
    noise_color: 1.5

Pendulum-v1:
  ppo:
    steps: 204800
    num_envs: 16
    batch_size: 256
    epochs: 8
    learning_rate: 2e-3
    gamma: 0.97
    gae_lambda: 0.9
    activation: relu
  a2c:
    steps: 614400
    num_envs: 16
    rollout_steps: 8
    optimizer: adam
    critic_learning_rate: 4e-3
    gamma: 0.95
    gae_lambda: 0.9
    normalize_advantages: true
  td3:
    steps: 20000
    hidden: [64, 64]
    batch_size: 100
    learning_rate: 2e-3
    gamma: 0.98
    tau: 0.01
  sac:
    steps: 20000
    hidden: [64, 64]
    batch_size: 100
    learning_rate: 2e-3
    gamma: 0.98
    tau: 0.01
