pretrained: facebook/wav2vec2-base-960h
token_type: char
encoder_conf:
  num_blocks: 10  # the top two layers mostly spell English
  attention_dropout_rate: 0.0
  activation_dropout_rate: 0.0
  layer_drop_rate: 0.05
  mask_time_prob: 0.05
  mask_time_min_spans: 0
model_conf: {loss_reduction: mean}

max_duration: 30
speed_perturb: [0.9, 1.0, 1.1]
batch_seconds: 16
max_epoch: 7
precision: fastest
optim_conf: {lr: 2e-4}
grad_clip: 1.0
best_model_criterion: cer
keep_nbest_models: 2
