"""The experiments of docs/results.md: their split, each row's scores and labels by document, and their tables."""
