"""Scoring how a known text was said: evidence, verdicts, calibration and their measurement."""
