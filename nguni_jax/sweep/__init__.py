"""Runs the whole benchmark for some models, into a folder that several workers can share."""
