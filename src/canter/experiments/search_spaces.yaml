# Each new size of a network, batch or rollout is compiled once, so those have few choices.
ppo: &ppo
  learning_rate: &rate {low: 3e-5, high: 1e-2, log: true}
  gamma: &gamma [0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
  gae_lambda: {low: 0.8, high: 1.0}
  clip_range: {low: 0.1, high: 0.4}
  entropy_weight: &entropy {low: 1e-6, high: 3e-2, log: true}
  initial_std: &std {low: 0.2, high: 1.2, log: true}
  rollout_steps: [32, 128, 512]
  batch_size: [64, 128, 256]
  epochs: [4, 10]
  hidden: [[64, 64], [128, 128]]
a2c:
  learning_rate: *rate
  gamma: *gamma
  gae_lambda: {low: 0.8, high: 1.0}
  entropy_weight: *entropy
  initial_std: *std
  rollout_steps: [8, 32]
  normalize_advantages: [false, true]
  activation: [tanh, relu]
  hidden: [[64, 64], [128, 128]]
td3:
  learning_rate: {low: 1e-4, high: 5e-3, log: true}
  gamma: *gamma
  tau: &tau {low: 0.002, high: 0.05, log: true}
  exploration_noise: {low: 0.05, high: 0.6, log: true}
  noise_color: [0.0, 1.0]
  n_step: [1, 3]
  batch_size: [128, 256]
  hidden: [[64, 64], [128, 128], [256, 256]]
sac:
  learning_rate: {low: 1e-4, high: 5e-3, log: true}
  gamma: *gamma
  tau: *tau
  initial_temperature: {low: 0.002, high: 0.5, log: true}
  continuous_entropy_target: {low: -2.0, high: 0.0}
  discrete_entropy_target: {low: 0.05, high: 0.8}
  n_step: [1, 3]
  batch_size: [128, 256]
  hidden: [[64, 64], [128, 128], [256, 256]]
dqn:
  learning_rate: {low: 1e-4, high: 5e-3, log: true}
  gamma: *gamma
  tau: *tau
  final_epsilon: {low: 0.005, high: 0.2, log: true}
  noise_color: [0.0, 1.0]
  n_step: [1, 3, 5]
  batch_size: [128, 256]
  hidden: [[64, 64], [128, 128], [256, 256]]
poca: *ppo
klent:
  learning_rate: {low: 1e-4, high: 5e-3, log: true}
  gae_lambda: {low: 0.3, high: 1.0}
  entropy_weight: {low: 0.01, high: 0.3, log: true}
  kl_weight: {low: 0.03, high: 1.0, log: true}
  epochs: [1, 2, 4]
