"""Whisper's decoding: the search, the language, word times, and what to do where the model fails."""
