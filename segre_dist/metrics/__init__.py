"""Scores for finished text. Nothing here imports torch."""
