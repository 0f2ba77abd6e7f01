"""One run and its record, sweep files, the search, and the choice of a model. Nothing here needs Ray."""
