"""ESPnet2's configs, experiments and weights."""
