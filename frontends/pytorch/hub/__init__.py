"""Hugging Face models: `hf:ORG/NAME`, or a folder as `save_pretrained` writes it."""
