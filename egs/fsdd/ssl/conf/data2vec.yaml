sample_rate: 8000
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 384, num_blocks: 4}

model: data2vec
model_conf: {mask_length: 3, mask_prob: 0.6, average_top_k_layers: 3, ema_decay: 0.99, ema_end_decay: 0.999, ema_anneal_end_step: 1500}

speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 40
max_steps: 3000
valid_interval: 500
optim_conf: {lr: 2e-3}
