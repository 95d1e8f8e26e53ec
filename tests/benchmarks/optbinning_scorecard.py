"""Print the test log-loss and the number of occupied rows of optbinning's scorecard, as JSON.

python optbinning_scorecard.py train.parquet test.parquet
"""

import json
import sys

import polars as pl
import polars.selectors as cs
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss


def main():
    train, test = map(pl.read_parquet, sys.argv[1:])
    features, positive_class = train.drop("y"), train["y"].max()
    text_columns = features.select(cs.string() | cs.categorical()).columns
    binning = BinningProcess(features.columns, categorical_variables=text_columns, max_n_bins=10)
    scorecard = Scorecard(binning, LogisticRegression(max_iter=1000))
    labels = (train["y"] == positive_class).cast(int).to_numpy()
    scorecard.fit(features.to_pandas(), labels, metric_missing="empirical")
    probabilities = scorecard.predict_proba(test.drop("y").to_pandas())
    loss = log_loss((test["y"] == positive_class).to_numpy(), probabilities)
    print(json.dumps([loss, int((scorecard.table(style="detailed")["Count"] > 0).sum())]))


if __name__ == "__main__":
    main()
