"""Propagation, losses and what workers exchange."""
