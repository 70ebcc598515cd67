format_version: 1
task: pronunciation
sample_rate: 16000
frontend: pretrained
frontend_conf:
  model: facebook/wav2vec2-base-960h
  layers:
  - 7
  - 9
  - 11
normalize: null
normalize_conf: {}
specaug: specaug
specaug_conf:
  num_freq_mask: 2
  max_freq_mask_ratio: 0.2
  num_time_mask: 0
  max_time_mask_ratio: 0.05
preencoder: null
preencoder_conf: {}
encoder: conformer
encoder_conf:
  output_size: 128
  attention_heads: 4
  linear_units: 256
  num_blocks: 1
  cnn_module_kernel: 7
  input_layer: linear
  subsampling_channels: 32
  dropout_rate: 0.1
  attention_dropout_rate: 0.0
  layer_drop_rate: 0.0
postencoder: null
postencoder_conf: {}
ctc: linear
ctc_conf:
  dropout_rate: 0.0
model: rater
model_conf:
  hidden_size: 64
  dropout_rate: 0.2
  swapped_share: 0.3
token_type: arpabet
token_list: tokens.txt
longest_training_clip: 20.41
