"""Carries out a run: its plan, its loop, its logs and its restarts."""
