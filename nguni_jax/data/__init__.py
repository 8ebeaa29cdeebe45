"""From files to batches: readers, corpora, the token cache, sampling and noise."""
