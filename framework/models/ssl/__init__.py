"""The self-supervised objectives."""
