token_type: word
speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 15
max_steps: 500
valid_interval: 100
optim_conf: {lr: 5e-4}
lr_scale: [ctc=10]
