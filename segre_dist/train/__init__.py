"""One training loop for every objective and engine."""
