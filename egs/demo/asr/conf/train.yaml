token_type: word
frontend_conf: {n_mels: 40}
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 256, num_blocks: 3, subsampling_channels: 16}
# Keeps whole words on their sounds. It would merge a word that is said twice in a row, which no command has.
model_conf: {label_prior_weight: 0.3}

batch_seconds: 30
