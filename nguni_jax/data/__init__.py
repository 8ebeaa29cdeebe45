"""Turns files into batches, with readers, corpora, the token cache, sampling and noise."""
