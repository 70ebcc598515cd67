encoder: data2vec_encoder
encoder_conf: {dropout_rate: 0.1}
freeze_param: [encoder]
unfreeze_step: 100

token_type: word
speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 15
max_steps: 700
valid_interval: 100
optim_conf: {lr: 1e-3}
lr_scale: [ctc=20]
