# The search behind LastFM's entries in raycls/models/tuned.yaml. Every model has the same budget.
datasets: [lastfm]
seeds: []
search_trials: 10
models:
  - name: clsrec
    settings: &start {learning_rate: 0.03, l2: 0.003, weight_decay: 0, rivals: 10, max_epochs: 120, patience: 4}
    search:
      <<: &space
        learning_rate: {log: [0.02, 0.06]}
        l2: {log: [0.002, 0.01]}
        rivals: [3, 10, 30]
        user_balance: [0, 0.5]
      layers: [3, 4]
      dense_learning_rate: {log: [0.00001, 0.0003]}
      social_start: [0.35, 0.5, 0.65]
      contrastive_weight: [0.003, 0.01, 0.03]
  - name: sociallgn
    settings: *start
    search: {<<: *space, layers: [3, 4], dense_learning_rate: {log: [0.001, 0.01]}, hide_edges: [false, true]}
  - name: lightgcn
    settings: *start
    search: {<<: *space, layers: [3, 4], layer_zero: [true, false]}
  - name: diffnet
    settings: &stronger_start {<<: *start, l2: 0.03}
    search: {<<: *space, l2: &stronger {log: [0.01, 0.06]}, layers: [1, 2, 3], hide_edges: [false, true]}
  - name: bpr
    settings: *stronger_start
    search: {<<: *space, l2: *stronger, weight_decay: [0, 0.1]}
  - {name: simgcl, search: default}
  - {name: mhcn, search: default}
  - {name: sgil, search: default}
  - name: social-ridge
    search:
      ridge: {log: [2, 5]}
      friend_weight: {log: [0.05, 0.2]}
      history_power: [0, 0.5, 1]
