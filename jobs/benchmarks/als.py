"""The yardstick of `rerank.py`: implicit's ALS, from a CSV file of pairs to a CSV file of everyone's lists.

python jobs/benchmarks/als.py PAIRS.csv LISTS.csv LENGTH
"""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
from implicit.cpu.als import AlternatingLeastSquares
from pyarrow import csv
from scipy import sparse

if __name__ == "__main__":
    pairs, length = pd.read_csv(sys.argv[1]), int(sys.argv[3])
    (user_rows, users), (item_rows, items) = pd.factorize(pairs["user"]), pd.factorize(pairs["item"])
    matrix = sparse.csr_matrix((np.ones(len(pairs), np.float32), (user_rows, item_rows)))
    model = AlternatingLeastSquares(128, regularization=100, alpha=15, iterations=12, num_threads=1, random_state=0)
    model.fit(matrix, show_progress=False)
    best, scores = model.recommend(np.arange(len(users)), matrix, length)
    columns = {"user": users.repeat(length), "rank": np.tile(np.arange(1, length + 1), len(users))}
    csv.write_csv(pa.table(columns | {"item": items[best.ravel()], "score": scores.ravel()}), sys.argv[2])
