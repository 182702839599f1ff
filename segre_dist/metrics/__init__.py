"""Scores for finished text. Only `bertscore` and `bartscore` import torch."""
