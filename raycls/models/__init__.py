"""The recommenders. A model sees only its training data, and fitting it gives a scorer."""
