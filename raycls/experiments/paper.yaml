# The main table: every model, on the paper's two data sets. jobs/larger.yaml has the other four.
datasets: [lastfm, ciao]
models:
  [sgil, mhcn, simgcl, clsrec-ridge, clsrec, sociallgn, lightgcn, diffnet, bpr, social-rerank, social-ridge, ease, itemknn, popular]
seeds: [0, 1, 2]
