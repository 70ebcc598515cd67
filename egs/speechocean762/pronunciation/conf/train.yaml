token_type: arpabet
frontend: pretrained
frontend_conf: {model: facebook/wav2vec2-base-960h, layers: [7, 9, 11]}
cache_features: true
normalize: none
specaug_conf: {num_freq_mask: 2, max_freq_mask_ratio: 0.2, num_time_mask: 0}
encoder: conformer
encoder_conf:
  input_layer: linear
  output_size: 128
  linear_units: 256
  num_blocks: 1
  cnn_module_kernel: 7
  attention_window: 0
  norm_each_layer: true
model: rater

batch_size: 16
max_epoch: 6
precision: fastest
regularization_warmup: 0
optim: adamw
optim_conf: {lr: 2e-3, weight_decay: 0.05}
scheduler_conf: {warmup_steps: 50}
grad_clip: 10
keep_nbest_models: 3
