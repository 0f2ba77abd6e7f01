# The search behind LastFM's entries in raycls/models/tuned.yaml. Every model has the same space and budget.
datasets: [lastfm]
seeds: []
search_trials: 6
models:
  - name: clsrec
    settings: &budget {max_epochs: 160, shared_negatives: 512}
    search: &space
      learning_rate: {log: [0.015, 0.08]}
      l2: {log: [0.002, 0.08]}
      popular_negatives: [0, 0.25, 0.5]
  - {name: sociallgn, settings: *budget, search: *space}
  - {name: lightgcn, settings: *budget, search: *space}
  - {name: diffnet, settings: *budget, search: *space}
  - {name: bpr, settings: *budget, search: *space}
