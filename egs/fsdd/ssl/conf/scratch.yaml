sample_rate: 8000
frontend_conf: {n_mels: 40, n_fft: 256, dynamic_range: none}
encoder: data2vec_encoder
encoder_conf:
  output_size: 96
  attention_heads: 4
  linear_units: 256
  num_blocks: 6
  normalize_before: true
  conv_channels: [128, 128]
  position_kernel: 15
  position_groups: 8
  attention_dropout_rate: 0
  mask_time_prob: 0.5
  mask_time_length: 3
specaug_conf: {num_time_mask: 0, max_freq_mask_ratio: 0.1, band_gain: 0}

token_type: word
speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 15
max_steps: 1500
valid_interval: 250
# As in fine-tuning, so that only the pretraining differs.
gain_db_range: [0, 0]
join_seconds: 0
regularization_warmup: 0
precision: auto
optim: adamw
optim_conf: {lr: 2e-3}
