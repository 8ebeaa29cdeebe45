"""Holds a folder for each architecture, and the layers and interfaces that they share."""
