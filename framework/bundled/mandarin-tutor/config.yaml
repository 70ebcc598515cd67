format_version: 2
task: pronunciation
sample_rate: 16000
frontend: whisper
frontend_conf:
  n_mels: 80
normalize: null
normalize_conf: {}
specaug: specaug
specaug_conf:
  num_freq_mask: 1
  max_freq_mask_ratio: 0.1
  num_time_mask: 2
  max_time_mask_ratio: 0.015
  max_freq_mask_width: null
  max_time_mask_width: null
  time_warp_window: 0
  stack_frames: 1
  band_gain: 0.0
  time_stretch: 1.0
preencoder: null
preencoder_conf: {}
encoder: whisper
encoder_conf:
  output_size: 384
  attention_heads: 6
  linear_units: 1536
  num_blocks: 4
  dropout_rate: 0.0
  layer_drop_rate: 0.0
  pool_after: 2
  stored_positions: 0
postencoder: null
postencoder_conf: {}
ctc: pitch
ctc_conf:
  hidden_size: 96
  num_blocks: 6
  pitch_weight: 0.65
  encoder_weight: 0.6
  encoder_doubt: 0.02
model: ctc
model_conf:
  loss_reduction: sum
token_type: pinyin
token_list: tokens.txt
longest_training_clip: 10.56
trained_on_speech: true
