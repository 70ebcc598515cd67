"""Paraformer's decoding: one pass, with times from its predictor."""
