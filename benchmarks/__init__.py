"""Timings beside the peers. docs/speed.md holds the results."""
