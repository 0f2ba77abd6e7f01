# The main table: the paper's five models, beside the closed-form ones and the blend.
datasets: [lastfm, ciao]
models: [clsrec-ridge, clsrec, sociallgn, lightgcn, diffnet, bpr, social-ridge, popular]
seeds: [0, 1, 2]
