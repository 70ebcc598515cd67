sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: branchformer
encoder_conf: {output_size: 96, cgmlp_linear_units: 576, num_blocks: 6}

batch_seconds: 20
max_epoch: 6
