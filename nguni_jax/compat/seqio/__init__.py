"""Offers our tasks to SeqIO, and trains on and scores any of its own. Only this imports TensorFlow."""
