# Hiding spans, as in pretraining, keeps the model from learning its sixty recordings by heart.
encoder: data2vec_encoder
encoder_conf: {dropout_rate: 0.1, mask_time_prob: 0.65, mask_time_length: 3}
specaug_conf: {num_time_mask: 0, max_freq_mask_ratio: 0.1}
freeze_param: [encoder]
unfreeze_step: 100

token_type: word
speed_perturb: [0.9, 0.95, 1.0, 1.05, 1.1]
batch_seconds: 15
max_steps: 750
valid_interval: 250
optim_conf: {lr: 1e-3}
lr_scale: [ctc=20]
