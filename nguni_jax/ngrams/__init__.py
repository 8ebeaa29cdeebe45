"""Models with no pretraining, on character n-grams. They are a baseline, and a partner for a network."""
