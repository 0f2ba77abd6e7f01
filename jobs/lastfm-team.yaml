# LastFM's first seed with CLSRec on two Ray Train workers. Its runs are the main sweep's, whatever the worker count.
datasets: [lastfm]
models: [{name: clsrec, workers: 2}, clsrec-ridge, sociallgn, lightgcn, diffnet, bpr, social-ridge, popular]
seeds: [0]
