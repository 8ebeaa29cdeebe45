"""Finds what a researcher should know of a task or a corpus before trusting a score."""
