"""A fit from Parquet on Dask, then a search and a bootstrap on the same workers.

Two local processes stand in for a cluster. To use a real one, pass its address to Client.
"""

import tempfile

import dask.dataframe as dd
import joblib
import pandas as pd
from dask.distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sklearn_compfact import PairwiseMatrixFactorization, distributed, inspection
from sklearn_compfact.datasets import make_comparisons
from sklearn_compfact.metrics import neg_log_loss_scorer
from sklearn_compfact.model_selection import UserStratifiedKFold


def main() -> None:
    X, y = make_comparisons(1000, 100, 3, 60_000, bias_scale=1.0, random_state=0)
    votes = pd.DataFrame(X, columns=["user", "first", "second"]).assign(won=y)
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster),
    ):
        dd.from_pandas(votes, npartitions=4).to_parquet(folder)
        model = PairwiseMatrixFactorization(random_state=0, verbose=1)
        distributed.fit(model, dd.read_parquet(folder), y="won")
        print(f"Rank {model.rank_}. For user 0: {model.recommend(0, n=3)['item']}")

        # These two spread whole fits over the workers, so their rows must fit in one process.
        model.set_params(verbose=0)
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            folds = UserStratifiedKFold(3, random_state=0)
            grid = {"n_components": [0, 1, 3]}
            search = GridSearchCV(model, grid, scoring=neg_log_loss_scorer, cv=folds).fit(X, y)
            board = inspection.leaderboard(model, X, y, n_resamples=40, random_state=0)
        print(f"The search picked {search.best_params_}.")
        print(pd.DataFrame(board).head(3).round(2).to_string(index=False))


if __name__ == "__main__":
    main()
