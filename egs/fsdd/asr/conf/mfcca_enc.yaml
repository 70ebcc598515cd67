sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: mfcca_enc
encoder_conf: {output_size: 96, linear_units: 384, num_blocks: 4}

speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 40
max_epoch: 16
optim_conf: {lr: 2e-3}
