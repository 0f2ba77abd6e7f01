"""Ranking and metrics, over scorers."""
