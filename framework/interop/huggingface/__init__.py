"""Models of the Hugging Face hub, in the formats of transformers."""
