# Is it the friends that help? The same models without them, and with random links of the same degrees.
datasets: [lastfm, ciao]
models:
  - {name: social-ridge, friends: none}
  - {name: social-ridge, friends: rewired}
  - {name: social-rerank, friends: none}
  - {name: social-rerank, friends: rewired}
  - {name: clsrec, friends: none}
  - {name: clsrec, friends: rewired}
seeds: [0, 1, 2]
