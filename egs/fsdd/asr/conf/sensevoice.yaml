sample_rate: 8000
token_type: word
frontend: kaldi_fbank
frontend_conf: {n_mels: 40, stack_frames: 7, stack_stride: 6}
specaug_conf: {stack_frames: 7, num_freq_mask: 0, band_gain: 0.2}
model: sensevoice
encoder: sensevoice
encoder_conf: {output_size: 128, linear_units: 256, num_blocks: 3, tp_blocks: 1}

batch_seconds: 20
max_epoch: 8
