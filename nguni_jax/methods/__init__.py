"""Says what a model learns from each kind of data, and how that is validated."""
