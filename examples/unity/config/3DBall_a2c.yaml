behaviors:
  3DBall:
    trainer_type: a2c
    max_steps: 300k
    summary_freq: 12k
    hyperparameters:
      buffer_size: 240
      learning_rate: 2e-3
      beta: 0.001
    network_settings:
      normalize: true
      hidden_units: 64
