# A 12-layer Conformer with a 6-layer decoder, for 4 GPUs. Not yet run at full size.
token_type: char
encoder: conformer
encoder_conf:
  output_size: 256
  attention_heads: 4
  linear_units: 2048
  num_blocks: 12
  half_rate_blocks: 0
  attention_window: 0
  cnn_module_kernel: 15
  subsampling_channels: 256
decoder: transformer
decoder_conf: {attention_heads: 4, linear_units: 2048, num_blocks: 6}
model_conf: {ctc_weight: 0.3, lsm_weight: 0.1}

speed_perturb: [0.9, 1.0, 1.1]
batch_seconds: 800
max_epoch: 120
optim: muon
optim_conf: {lr: 1e-3}
scheduler: cosine
scheduler_conf: {warmup_steps: 8000}
keep_nbest_models: 10
