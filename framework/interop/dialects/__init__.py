"""ESPnet2's and FunASR's training configs, in our own terms. Nothing here imports torch."""
