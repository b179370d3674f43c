"""Tells three kinds of wine apart by their chemistry. The data, by M. Forina (UCI), comes with scikit-learn."""

import argparse
import os

from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trees", type=int, default=100)
trees = parser.parse_args().trees

forest = RandomForestClassifier(trees, n_jobs=int(os.environ.get("GATEWAY_JOB_CPUS", "1")), random_state=0)
print(f"accuracy {cross_val_score(forest, *load_wine(return_X_y=True)).mean():.3f} with {trees} trees")
