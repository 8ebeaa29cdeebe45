"""Provides the building blocks that every architecture shares."""
