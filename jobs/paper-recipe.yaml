# The yardsticks: LightGCN trained as its authors did, and social ridge as it is declared.
# Choosing the epoch takes hours more on Ciao. The stored run there has a fixed length instead:
#   raycls train lightgcn --data ciao --recipe paper --set epochs=900
datasets: [lastfm, ciao]
models: [{name: lightgcn, recipe: paper}, {name: social-ridge, recipe: paper}]
seeds: [0]
