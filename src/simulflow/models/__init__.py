"""Networks, vocabularies and model directories."""
