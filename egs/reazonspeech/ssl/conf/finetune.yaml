token_type: char
encoder: wav2vec2
encoder_conf: {layer_drop_rate: 0.1, mask_time_prob: 0.5, mask_channel_prob: 0.1, mask_channel_length: 64}
freeze_param: [encoder]
unfreeze_step: 2000

max_duration: 30
batch_seconds: 1600
max_steps: 320000
optim_conf: {lr: 1e-4}
valid_interval: 5000
