"""Turns unlabelled text into noised examples."""
