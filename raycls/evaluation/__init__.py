"""Metrics and significance, over lists."""
