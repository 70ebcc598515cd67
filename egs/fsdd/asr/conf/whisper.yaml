sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: whisper
encoder_conf: {output_size: 112, attention_heads: 4, linear_units: 448, num_blocks: 5, pool_after: 1, dropout_rate: 0.1}

batch_seconds: 30
max_epoch: 12
