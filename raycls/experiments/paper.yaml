# The main table: the paper's five models, beside popular, social ridge and the two that build on it.
datasets: [lastfm, ciao]
models: [social-rerank, clsrec-ridge, clsrec, sociallgn, lightgcn, diffnet, bpr, social-ridge, popular]
seeds: [0, 1, 2]
