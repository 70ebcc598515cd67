sample_rate: 8000
token_type: word
frontend: kaldi_fbank
frontend_conf: {n_mels: 40, stack_frames: 7, stack_stride: 6}
specaug_conf: {stack_frames: 7}
encoder: sanm
encoder_conf: {output_size: 128, linear_units: 384, num_blocks: 5}

batch_seconds: 20
max_epoch: 8
