pretrained: facebook/wav2vec2-xls-r-300m
token_type: char
encoder_conf:
  freeze_feature_encoder: true
  dropout_rate: 0.1
  attention_dropout_rate: 0.1
  projection_dropout_rate: 0.0
  layer_drop_rate: 0.1
  mask_time_prob: 0.05
model_conf: {loss_reduction: mean}

batch_size: 18
max_epoch: 30
optim: adamw
optim_conf: {lr: 1e-4, betas: [0.9, 0.999], weight_decay: 0.0}
grad_clip: 1.0
scheduler: linear
scheduler_conf: {warmup_steps: 800}
gradient_checkpointing: true
valid_interval: 100
keep_nbest_models: 3
use_wandb: false
