"""One page and its tables for a run or a sweep. Nothing here imports torch."""
