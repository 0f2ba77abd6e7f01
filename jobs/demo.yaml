# A short sweep on generated data. It needs no download.
datasets: [demo]
models:
  - {name: clsrec, workers: 2}
  - sociallgn
  - lightgcn
  - diffnet
  - bpr
  - social-ridge
  - popular
seeds: [0]
