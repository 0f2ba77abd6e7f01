"""The models that a new one is compared with."""
