# What each part of CLSRec is worth. Read it with `raycls table --against clsrec`.
datasets: [lastfm, ciao]
models:
  - clsrec
  - {name: clsrec, settings: {contrastive_weight: 0}}
  - {name: clsrec, settings: {distillation: false}}
  - {name: clsrec, settings: {gate: false}}
  - {name: clsrec, settings: {dense_learning_rate: 0.003}} # the gate and co-attention learn at the usual rate
seeds: [0, 1, 2]
