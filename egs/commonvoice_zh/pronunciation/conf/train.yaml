# The second pass, from the first one's model: it adds the tone network, and varies the speech.
token_type: pinyin
ctc: pitch
vary_prob: 0.4
cut_words: 2

specaug_conf: {num_freq_mask: 1, max_freq_mask_ratio: 0.1, num_time_mask: 2, max_time_mask_ratio: 0.015}
speed_perturb: [0.93, 1.0, 1.0, 1.0, 1.07, 1.14]
gain_db_range: [-20, 4]
synthetic_rir_prob: 0.12
narrow_band_prob: 0.12
noise_apply_prob: 0.22
noise_db_range: [12, 40]

batch_seconds: 80
max_steps: 2250
precision: fastest
freeze_param: [encoder.first_conv, encoder.second_conv]  # it saves a sixth of the time
optim: muon
optim_conf: {lr: 1e-4, weight_decay: 0.01}
lr_scale: [ctc.parts=6, ctc.tone_network=30]
scheduler: linear
scheduler_conf: {warmup_steps: 40}
grad_clip: 1.0
valid_interval: 400
keep_nbest_models: 1
