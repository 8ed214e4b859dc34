"""Reading, normalising and filtering parallel text."""
