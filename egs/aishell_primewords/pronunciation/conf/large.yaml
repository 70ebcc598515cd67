# Conformer-CTC with about 75M parameters, for 4 GPUs. Not yet run at full size.
token_type: pinyin
encoder: conformer
encoder_conf: {output_size: 512, attention_heads: 8, linear_units: 2048, num_blocks: 12, half_rate_blocks: 0, subsampling_channels: 256}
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
optim_conf: {lr: 6e-4}
scheduler: cosine
scheduler_conf: {warmup_steps: 5000}
