sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: rnn
encoder_conf: {output_size: 128, hidden_size: 128, num_blocks: 3}

batch_seconds: 30
max_epoch: 12
