"""Phrase extraction, and paraphrasing by bilingual pivoting."""
