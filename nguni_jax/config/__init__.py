"""Turns gin into checked settings, and names into tasks."""
