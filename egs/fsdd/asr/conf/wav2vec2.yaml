sample_rate: 8000
token_type: word
encoder: wav2vec2
encoder_conf:
  output_size: 112
  attention_heads: 4
  linear_units: 448
  num_blocks: 4
  normalize_before: true
  attention_dropout_rate: 0
  # A first layer of 16 ms filters, every 5 ms, costs far less than the published one.
  conv_channels: [64, 96, 128, 128]
  conv_kernels: [128, 4, 3, 3]
  conv_strides: [40, 2, 2, 2]
  position_kernel: 16
  position_groups: 8
  conv_norm: layer
  mask_time_length: 2

batch_seconds: 30
max_epoch: 12
