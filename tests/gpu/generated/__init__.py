"""Seeded CUDA programs and edits, and their judge. docs/testing.md has the method."""
