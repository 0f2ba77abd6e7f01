"""Social rerank: candidates, signals and a ranker."""
