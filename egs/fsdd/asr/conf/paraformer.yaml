sample_rate: 8000
token_type: word
frontend_conf: {n_mels: 40, n_fft: 256}
encoder: conformer
encoder_conf: {output_size: 96, linear_units: 192, num_blocks: 3, cnn_module_kernel: 15, attention_window: 16}
specaug_conf: {num_freq_mask: 0, band_gain: 0.2}
model: paraformer
decoder_conf: {num_blocks: 1, linear_units: 192, memory_kernel: 3}

batch_seconds: 20
max_epoch: 6
