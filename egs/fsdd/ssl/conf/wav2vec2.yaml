sample_rate: 8000
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 384, num_blocks: 4}

model: wav2vec2
model_conf: {mask_length: 3, mask_prob: 0.6, codebook_entries: 64, codebook_size: 64, projection_size: 64, num_negatives: 40}

speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 40
max_steps: 3000
valid_interval: 500
optim_conf: {lr: 2e-3}
