"""Models from Hugging Face. transformers defines their architectures and tokenisers."""
