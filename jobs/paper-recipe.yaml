# The yardsticks: LightGCN trained as its authors did (hours on Ciao), and social ridge as it is declared.
datasets: [lastfm, ciao]
models: [{name: lightgcn, recipe: paper}, {name: social-ridge, recipe: paper}]
seeds: [0]
