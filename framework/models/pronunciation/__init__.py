"""Models that score pronunciation."""
