"""Timing a known text, which may lack some of the speech and hold words that are not said."""
