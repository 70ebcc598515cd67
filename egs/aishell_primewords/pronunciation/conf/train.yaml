# Conformer-CTC with about 9M parameters, for 4 GPUs. Not yet run at full size.
token_type: pinyin
encoder: conformer
encoder_conf: {output_size: 144, attention_heads: 4, linear_units: 576, num_blocks: 18, half_rate_blocks: 0, subsampling_channels: 64}
ctc: pitch
specaug: specaug

speed_perturb: [0.9, 1.0, 1.1, 1.2]
synthetic_rir_prob: 0.15
synthetic_noise_prob: 0.25
noise_db_range: [10, 40]
narrow_band_prob: 0.15
batch_seconds: 1200
max_epoch: 60
optim: muon
optim_conf: {lr: 1e-3}
scheduler: cosine
scheduler_conf: {warmup_steps: 5000}
