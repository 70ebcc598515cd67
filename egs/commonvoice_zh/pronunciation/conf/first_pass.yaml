# The first pass teaches the encoder toned syllables. Its model then finds the syllables for conf/train.yaml.
token_type: pinyin
pretrained: openai/whisper-tiny
encoder_conf: {pool_after: 2}
ctc: syllable
aligner: null
specaug_conf: {num_freq_mask: 1, max_freq_mask_ratio: 0.15, num_time_mask: 3, max_time_mask_ratio: 0.02}

# Nearly all the speakers are men. Faster playback raises pitch and formants towards women's and children's.
speed_perturb: [0.88, 0.94, 1.0, 1.0, 1.06, 1.12, 1.2, 1.28]
noise_apply_prob: 0.25
noise_db_range: [10, 35]

batch_seconds: 40
max_epoch: 3
precision: fastest
# The encoder has heard Mandarin, and a higher rate makes it forget.
optim_conf: {lr: 6e-5}
lr_scale: [ctc=16]
scheduler_conf: {warmup_steps: 150}
grad_clip: 1.0
valid_interval: 300
keep_nbest_models: 3
