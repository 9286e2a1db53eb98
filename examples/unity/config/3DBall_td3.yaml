behaviors:
  3DBall:
    trainer_type: td3
    max_steps: 150k
    summary_freq: 12k
    hyperparameters:
      buffer_size: 150k
      buffer_init_steps: 2000
      batch_size: 128
      steps_per_update: 4
      learning_rate: 1e-3
      exploration_noise: 0.2
    network_settings:
      normalize: true
      hidden_units: 64
