sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: data2vec_encoder
encoder_conf:
  output_size: 128
  attention_heads: 4
  linear_units: 384
  num_blocks: 4
  normalize_before: true
  conv_channels: [128, 128]
  position_kernel: 15
  position_groups: 8
  attention_dropout_rate: 0

batch_seconds: 30
max_epoch: 12
