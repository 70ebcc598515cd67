token_type: word
frontend_conf: {n_mels: 40}
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 256, num_blocks: 3, subsampling_channels: 16}

batch_seconds: 30
