token_type: char
batch_seconds: 20
max_steps: 10
