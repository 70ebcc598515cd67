# A 12-layer Conformer with a 6-layer decoder, for one GPU. Not yet run at full size.
token_type: bpe
nbpe: 500
encoder: conformer
encoder_conf:
  output_size: 256
  attention_heads: 4
  linear_units: 1024
  num_blocks: 12
  half_rate_blocks: 0
  attention_window: 32
  cnn_module_kernel: 31
  subsampling_channels: 128
decoder: transformer
decoder_conf: {attention_heads: 4, linear_units: 2048, num_blocks: 6}
model_conf: {ctc_weight: 0.3, lsm_weight: 0.1}

batch_seconds: 400
max_epoch: 50
optim: muon
optim_conf: {lr: 2e-3}
scheduler_conf: {warmup_steps: 1000}
keep_nbest_models: 10
