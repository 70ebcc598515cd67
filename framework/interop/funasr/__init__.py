"""FunASR's configs, weights and model folders."""
