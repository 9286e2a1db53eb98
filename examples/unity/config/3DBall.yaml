# PPO with small, frequent updates, which balances the stand-in's ball in under a minute.
behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 100k
    summary_freq: 10k
    time_horizon: 256
    hyperparameters:
      buffer_size: 2048
      batch_size: 128
      num_epoch: 6
      learning_rate: 1e-3
      beta: 0.001
    network_settings:
      normalize: true
      hidden_units: 64
