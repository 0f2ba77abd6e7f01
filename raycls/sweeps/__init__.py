"""Sweep files, and the runs and searches that they ask for. Nothing here needs Ray."""
