sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: conformer
encoder_conf:
  output_size: 96
  linear_units: 192
  num_blocks: 3
  dropout_rate: 0.2
  # A token is a whole word, so it needs more context than a character does.
  cnn_module_kernel: 15
  attention_window: 16

# Six voices come with only six rooms, microphones and speaking rates.
synthetic_rir_prob: 0.3
synthetic_noise_prob: 0.5
noise_db_range: [10, 35]
gain_drift_db: 6
# No frequency masks: they hide the formants that tell one short word from another.
specaug_conf: {num_freq_mask: 0, band_gain: 0.2, time_stretch: 1.3}

batch_seconds: 20
max_epoch: 15
# The validation takes are of the training speakers, and their few errors would pick an early epoch by chance.
best_model_criterion: latest
