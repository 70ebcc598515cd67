format_version: 1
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
  max_freq_mask_ratio: 0.15
  num_time_mask: 3
  max_time_mask_ratio: 0.02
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
postencoder: null
postencoder_conf: {}
ctc: syllable
ctc_conf: {}
model: ctc
model_conf:
  loss_reduction: sum
token_type: pinyin
token_list: tokens.txt
longest_training_clip: 19.58
