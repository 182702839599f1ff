"""The tokenizer, splits, the token cache and pools of candidates. Nothing here imports torch."""
