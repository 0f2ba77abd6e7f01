# CLSRec's two thresholds, for the heat map in `raycls table --format html`.
datasets: [lastfm, ciao]
models:
  - name: clsrec
    grid: {behaviour_threshold: [0.8, 1, 1.25], social_threshold: [0.8, 1, 1.25]}
seeds: [0]
