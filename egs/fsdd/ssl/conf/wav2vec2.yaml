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
  dropout_rate: 0

model: wav2vec2
model_conf:
  mask_length: 3
  mask_prob: 0.65
  codebook_entries: 128
  codebook_size: 64
  projection_size: 64
  num_negatives: 40
  diversity_weight: 1
  feature_penalty_weight: 0

speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 30
max_steps: 9000
valid_interval: 3000
log_interval: 250
optim_conf: {lr: 2e-3}
