"""From a transcript to token ids and back."""
