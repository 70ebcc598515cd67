token_type: word
frontend_conf: {n_mels: 40}
normalize: utterance_mvn
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 256, num_blocks: 3, subsampling_channels: 16}

speed_perturb: [0.9, 1.0, 1.1]
batch_seconds: 30
max_epoch: 20
optim_conf: {lr: 3e-3}
keep_nbest_models: 3
