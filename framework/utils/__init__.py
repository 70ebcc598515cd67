"""Plumbing that knows nothing about speech."""
