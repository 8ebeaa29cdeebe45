"""Reads the files that users and publishers save, and downloads the benchmark's."""
