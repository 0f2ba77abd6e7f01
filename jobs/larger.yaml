# The four larger data sets. The gradient models want a GPU.
datasets: [douban-book, yelp, epinions, dianping]
models: [sgil, mhcn, simgcl, clsrec, sociallgn, lightgcn, social-rerank, ease, itemknn, popular]
seeds: [0]
