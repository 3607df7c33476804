"""Classifiers from libraries, to measure the networks against."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from flowsight.capture.jit import Array
from flowsight.training.recipes.figures import Tested
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.splits import at_most

FOREST, BOOSTING = "Random forest", "LightGBM"
_MAKERS: dict[str, Callable[[int], Any]] = {
    FOREST: lambda seed: RandomForestClassifier(random_state=seed),
    # Without the penalty, a class of a dozen rows makes it diverge.
    BOOSTING: lambda seed: LGBMClassifier(
        n_estimators=300, reg_lambda=1, n_jobs=1, verbose=-1, random_state=seed
    ),
    "Decision tree": lambda seed: DecisionTreeClassifier(random_state=seed),
    "SVC": lambda seed: make_pipeline(QuantileTransformer(n_quantiles=64, random_state=seed), SVC(C=10)),
    "MLP": lambda seed: make_pipeline(
        QuantileTransformer(n_quantiles=64, random_state=seed), MLPClassifier(max_iter=30, random_state=seed)
    ),
}
MOST_ROWS, MOST_FOR_SVC, QUICK_ROWS = 200_000, 10_000, 5_000


def baseline(
    run: Run, name: str, train: tuple[Array, Array], test: tuple[Array, Array], classes: int
) -> Tested:
    """``train`` and ``test`` are features and labels. The largest classes are thinned past a limit."""
    (x, y), seed = train, run.settings.seed
    most = QUICK_ROWS if run.settings.quick else MOST_FOR_SVC if name == "SVC" else MOST_ROWS
    seen, model = at_most(np.arange(len(y)), y, most, seed), _MAKERS[name](seed)
    probabilities, known = np.zeros((len(test[1]), classes), np.float32), np.unique(y[seen])
    if len(known) == 1:
        probabilities[:, known] = 1
        return Tested(test[1], probabilities)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(x[seen], y[seen])
    has_odds = hasattr(model, "predict_proba")
    probabilities[:, known] = (
        model.predict_proba(test[0]) if has_odds else model.predict(test[0])[:, None] == known
    )
    return Tested(test[1], probabilities)
