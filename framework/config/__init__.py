"""Flags, YAML files, registries and the checking of `*_conf` values. Nothing here imports torch."""
