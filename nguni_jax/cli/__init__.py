"""Implements the `t5x` command. Each file imports its machinery only when it runs, so that `--help` is instant."""
