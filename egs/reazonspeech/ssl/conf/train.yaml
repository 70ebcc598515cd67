# wav2vec2 Base with its published schedule: 400,000 steps of 1.6 hours of audio. For 8 GPUs with 80 GB.
encoder: wav2vec2
encoder_conf: {layer_drop_rate: 0.05, projection_dropout_rate: 0.1}
model: wav2vec2

min_duration: 1
batch_seconds: 2800
accum_grad: 2
max_steps: 400000
optim_conf: {lr: 5e-4, eps: 1e-6}
scheduler_conf: {warmup_steps: 32000}
valid_interval: 5000
