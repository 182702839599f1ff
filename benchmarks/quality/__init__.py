"""The few-shot experiment of docs/results.md: its split, each row's scores by document, and its table."""
