"""Words, normal forms, languages, lines and n-grams."""
