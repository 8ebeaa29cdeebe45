"""Generates text by greedy or beam search, with any model that can take a step."""
