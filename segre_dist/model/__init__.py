"""BART with a second encoder, on packed batches. It knows nothing of ranks or engines."""
