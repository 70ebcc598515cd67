# A short run that continues a finished model, sized for one slow core: add --pretrained MODEL.
token_type: pinyin
ctc: pitch
vary_prob: 0.5
cut_words: 4

specaug_conf: {num_freq_mask: 1, max_freq_mask_ratio: 0.1, num_time_mask: 2, max_time_mask_ratio: 0.015}
speed_perturb_factors: [0.93, 1.0, 1.08, 1.2]
gain_db_range: [-20, 4]
synthetic_rir_prob: 0.12
narrow_band_prob: 0.12
noise_apply_prob: 0.22
noise_db_range: [12, 40]

batch_seconds: 50
max_steps: 1500
freeze_param: [encoder.first_conv, encoder.second_conv, encoder.layers.0]
optim: adamw
optim_conf: {lr: 8e-5, weight_decay: 0.01}
lr_scale: [ctc.parts=6, ctc.tone_network=15]
scheduler: linear
scheduler_conf: {warmup_steps: 60}
grad_clip: 1.0
valid_interval: 375
keep_nbest_models: 1
best_model_criterion: latest
