# The blend's own two settings, on top of its parts' winners. Choose by each record's `validation`, and use another --out.
datasets: [lastfm, ciao]
models:
  - name: clsrec-ridge
    grid: {clsrec_share: [0.3, 0.5, 0.7], blend_temperature: [1, 2, 4]}
seeds: [0]
