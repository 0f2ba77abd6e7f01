# What the `tuned` recipe changes, by data set and split. These are the winners of jobs/searches/, chosen on that
# split's validation pairs. Under another split some of those are test pairs, so they do not apply there.
lastfm:
  published:
    bpr:
      <<: &lastfm {max_epochs: 120, patience: 4, weight_decay: 0}
      l2: 0.06
      learning_rate: 0.03
      rivals: 10.0
      user_balance: 0.5
      weight_decay: 0.1
    diffnet:
      <<: *lastfm
      hide_edges: false
      l2: 0.016
      layers: 1
      learning_rate: 0.04
      rivals: 3.0
      user_balance: 0.0
    lightgcn:
      <<: *lastfm
      l2: 0.0057
      layer_zero: true
      layers: 4
      learning_rate: 0.042
      rivals: 30.0
      user_balance: 0.5
    sociallgn:
      <<: *lastfm
      dense_learning_rate: 0.0054
      hide_edges: false
      l2: 0.002
      layers: 4
      learning_rate: 0.049
      rivals: 10.0
      user_balance: 0.5
    clsrec: &lastfm_clsrec
      <<: *lastfm
      contrastive_weight: 0.003
      dense_learning_rate: 3.8e-05
      l2: 0.0057
      layers: 4
      learning_rate: 0.042
      rivals: 30.0
      social_start: 0.65
      user_balance: 0.5
    social-ridge: &lastfm_ridge
      friend_weight: 0.18
      history_power: 1.0
      ridge: 3.3
    clsrec-ridge:
      <<: [*lastfm_clsrec, *lastfm_ridge]
      clsrec_share: 0.5
      blend_temperature: 2
ciao: &ciao
  published:
    bpr:
      <<: &ciao_start {dim: 64, shared_negatives: 256, sampling: users, max_epochs: 80, validate_every: 20}
      l2: 0.021
      learning_rate: 0.045
      rivals: 3.0
      weight_decay: 1.2
    diffnet:
      <<: *ciao_start
      l2: 0.021
      learning_rate: 0.045
      rivals: 3.0
      weight_decay: 1.2
    lightgcn:
      <<: *ciao_start
      l2: 0.0044
      layer_zero: true
      layers: 3
      learning_rate: 0.039
      rivals: 3.0
      weight_decay: 0.03
    sociallgn:
      <<: *ciao_start
      dense_learning_rate: 0.0065
      l2: 0.0044
      layers: 3
      learning_rate: 0.039
      rivals: 3.0
      weight_decay: 0.03
    clsrec: &ciao_clsrec
      <<: *ciao_start
      l2: 0.0044
      layers: 3
      learning_rate: 0.039
      rivals: 3.0
      social_start: 0.5
      weight_decay: 0.03
    social-ridge: &ciao_ridge
      friend_weight: 0.32
      history_power: 0.5
      item_power: 0.0
      keep_self: false
      min_audience: 3
      popularity_power: 0.0
      ridge: 10.0
      user_power: 0.3
    clsrec-ridge:
      <<: [*ciao_clsrec, *ciao_ridge]
      clsrec_share: 0.3
      blend_temperature: 1
ciao-published: *ciao
demo: # so small that the models peak within 20 epochs
  random:
    bpr: &short {l2: 0.03, max_epochs: 20, validate_every: 2}
    diffnet: *short
    lightgcn: &graph {<<: *short, l2: 0.01}
    simgcl: *graph
    sociallgn: *graph
    clsrec: *graph
    clsrec-ridge: *graph
