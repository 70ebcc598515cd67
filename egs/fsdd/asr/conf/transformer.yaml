sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: transformer
encoder_conf: {output_size: 112, linear_units: 448, num_blocks: 6}

batch_seconds: 20
max_epoch: 6
