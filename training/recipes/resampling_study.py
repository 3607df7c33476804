"""The MC-GCN paper's comparison of ways to balance classes, under four plain classifiers."""

from typing import Any

from flowsight.training.recipes.baselines import FOREST, baseline
from flowsight.training.recipes.figures import Tested, row
from flowsight.training.recipes.learn import balanced
from flowsight.training.recipes.rowwise import Rowwise, pool_of, with_extra
from flowsight.training.recipes.splits import at_most

METHODS = ("none", "mf-cgan", "smote-enn", "borderline-smote", "svm-smote")
CLASSIFIERS = (FOREST, "Decision tree", "SVC", "MLP")
MOST_ROWS, QUICK_ROWS = 6000, 600  # of each fold, since an SVC's cost grows with their square
TITLE = "Ways to balance, on a stratified sample of the training rows; test rows are all real"


def compare_balancing(rows: Rowwise) -> list[dict[str, Any]]:
    run, splits, y = rows.run, rows.splits, rows.y
    most = QUICK_ROWS if run.settings.quick else MOST_ROWS

    def test(method: str, fold: int) -> list[Tested]:
        def work() -> list[Any]:
            (train, _, test), x = splits[fold], rows.columns(splits[fold]).x
            sample, test = (at_most(each, y, most, run.settings.seed, evenness=0.3) for each in (train, test))
            pool = pool_of(rows.dataset, x, y, sample)
            grown = with_extra(pool, balanced(run, pool, method))
            return [
                y[test],
                *(
                    baseline(run, name, grown, (x[test], y[test]), len(rows.classes))[1]
                    for name in CLASSIFIERS
                ),
            ]

        truth, *verdicts = run.journal.remembered(("resampled", method, fold), work)
        return [Tested(truth, each) for each in verdicts]

    return [
        {"balancing": method} | row(name, [each[at] for each in folds])
        for method, folds in zip(METHODS, run.by_fold("Balancing", METHODS, len(splits), test), strict=True)
        for at, name in enumerate(CLASSIFIERS)
    ]
