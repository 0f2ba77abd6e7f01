# Looks for better `tuned` settings. Every model has the same space and budget.
# To ship a winner, copy the settings from its winner.yaml to raycls/models/tuned.yaml.
datasets: [lastfm, ciao]
seeds: []
search_trials: 16
models:
  - name: clsrec
    search: &space
      learning_rate: {log: [0.005, 0.08]}
      l2: {log: [0.001, 0.1]}
      loss: [softmax, softmax, bpr]
      popular_negatives: [0, 0, 0.25]
      user_balance: [0, 0.4, 0.7]
      average_decay: [0.97, 0.99]
  - {name: sociallgn, search: *space}
  - {name: lightgcn, search: *space}
  - {name: diffnet, search: *space}
  - {name: bpr, search: *space}
