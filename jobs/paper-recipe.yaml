# The yardstick: LightGCN trained as its authors did, with the epoch chosen on validation. Ciao takes an hour or more.
datasets: [lastfm, ciao]
models:
  - {name: lightgcn, recipe: paper}
seeds: [0]
