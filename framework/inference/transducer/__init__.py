"""The transducer family's decoding."""
