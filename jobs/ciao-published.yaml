# Ciao with the friend graph that the published runs used, which belongs to another release of the data.
datasets: [ciao-published]
models: [social-rerank, clsrec-ridge, clsrec, sociallgn, lightgcn, diffnet, bpr, social-ridge, popular]
seeds: [0]
