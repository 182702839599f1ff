"""From files to packed batches: readers, the token cache, candidate pools, packing and the order of documents."""
