"""Decoding with CTC: long audio, the searches, word times and streaming."""
