# A 17-layer Conformer with a 6-layer decoder, for 8 GPUs. Not yet run at full size.
token_type: bpe
nbpe: 5000
encoder: conformer
encoder_conf:
  output_size: 512
  attention_heads: 8
  linear_units: 2048
  num_blocks: 17
  half_rate_blocks: 0
  attention_window: 0
  cnn_module_kernel: 31
  subsampling_channels: 256
decoder: transformer
decoder_conf: {attention_heads: 8, linear_units: 2048, num_blocks: 6}
model_conf: {ctc_weight: 0.3, lsm_weight: 0.1}

batch_seconds: 2400
max_epoch: 50
optim: muon
optim_conf: {lr: 1e-3}
scheduler_conf: {warmup_steps: 2000}
keep_nbest_models: 10
