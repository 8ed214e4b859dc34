"""Translation-to-interpretation style transfer: learned rewrite rules and word deletion."""
