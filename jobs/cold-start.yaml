# A fifth of the users keep only 0, 1, 3 or 5 training items. Read it with `raycls table --cold 5`.
datasets: [lastfm]
split: cold-start
models:
  - clsrec
  - lightgcn
  - social-rerank
  - {name: social-rerank, friends: none}
  - social-ridge
  - {name: social-ridge, friends: none}
  - popular
seeds: [0, 1, 2]
