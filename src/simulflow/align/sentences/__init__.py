"""Sentence alignment of parallel paragraphs and documents."""
