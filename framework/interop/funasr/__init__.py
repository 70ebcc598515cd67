"""FunASR's configs."""
