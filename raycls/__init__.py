"""Train, compare and serve social recommenders."""
