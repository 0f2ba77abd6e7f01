# cold-start.yaml on Ciao. Both gradient models are narrow and keep their starting l2 and rivals, which saves a CPU an hour.
datasets: [ciao]
split: cold-start
models:
  - {name: clsrec, settings: &narrow {dim: 64, shared_negatives: 256, l2: 0.01, rivals: 30}}
  - {name: lightgcn, settings: *narrow}
  - social-rerank
  - {name: social-rerank, friends: none}
  - social-ridge
  - {name: social-ridge, friends: none}
  - popular
seeds: [0]
