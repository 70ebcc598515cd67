# Shows that the stages work. It learns nothing of use.
encoder: wav2vec2
encoder_conf: {output_size: 48, attention_heads: 2, linear_units: 96, num_blocks: 2, conv_channels: [16, 16, 16, 16, 16, 16, 16], position_kernel: 16}
crop_seconds: 3
batch_seconds: 20
max_steps: 10
