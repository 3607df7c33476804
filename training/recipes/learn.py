"""From a task to a trained network: balancing, search and fitting, as the user has chosen them."""

from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.checkpoint import digest
from flowsight.training.mf_cgan import STEPS
from flowsight.training.recipes.balancing import (
    CLASS_GAN,
    MOST_NEW,
    Extra,
    Pool,
    by_gan,
    by_smote,
    nothing_for,
    shortfall,
)
from flowsight.training.recipes.figures import by_class
from flowsight.training.recipes.fit import Fitted, Hyper, Task, fit, predict
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.search import SEARCHES

CLASS_THRESHOLD = 0.9
ROUNDS = 4
FEWEST_NEW = 500
QUICK_STEPS, QUICK_ROUNDS, QUICK_TRIALS = 100, 1, 5


class Plan(NamedTuple):
    """A recipe's own choices, which the user's settings override."""

    hyper: Hyper
    balance: str = "none"
    search: str = "none"


class Learnt(NamedTuple):
    fitted: Fitted
    hyper: Hyper
    extra: Extra
    tables: dict[str, list[dict[str, Any]]]  # of the search and the loop

    @property
    def facts(self) -> dict[str, Any]:
        return self.hyper._asdict() | {
            "epochs": self.fitted.epochs,
            "seconds_per_epoch": self.fitted.seconds_per_epoch,
            "synthetic_rows": len(self.extra.like),
        }


def batch_for(samples: int, most: int) -> int:
    """So that a small data set still gives an epoch many steps."""
    return min(most, max(samples // 64, 8))


def epochs_for(steps: int, batch: int, samples: int, most: int = 200) -> int:
    """So that a large data set is gone through less often."""
    return int(np.clip(round(steps * batch / max(samples, batch)), min(3, most), most))


def hyper_at(place: Array, centre: Hyper) -> Hyper:
    """Within ten times the recipe's rate, four times its batch and twice its epochs, either way."""
    rate, batch, epochs = np.array(centre) * np.array([10.0, 4, 2]) ** (2 * place - 1)
    return Hyper(float(f"{rate:.2g}"), max(round(batch), 2), max(round(epochs), 1))


def searched(
    run: Run, name: str, task: Task, centre: Hyper, search: str
) -> tuple[Hyper, list[dict[str, Any]]]:
    """The best on validation data, and every trial."""
    count = min(run.settings.trials, QUICK_TRIALS) if run.settings.quick else run.settings.trials
    endless = SEARCHES[search](
        lambda place: fit(run, name, task, hyper_at(place, centre)).merit,
        len(centre),
        np.random.default_rng([run.settings.seed, list(SEARCHES).index(search)]),
    )
    trials = [(hyper_at(place, centre), merit) for place, merit in islice(endless, count)]
    table = [hyper._asdict() | {"validation_merit": round(merit, 5)} for hyper, merit in trials]
    return max(trials, key=lambda trial: trial[1])[0], table


def _steps(run: Run) -> int:
    return QUICK_STEPS if run.settings.quick else STEPS


def balanced(run: Run, pool: Pool, method: str) -> Extra:
    """Any method but the loop, which needs a task. Rivals that have the same pool share the work."""
    if method == "none":
        return nothing_for(pool)

    def draw() -> Extra:
        if method == "mf-cgan":
            return by_gan(pool, shortfall(pool.y), run.settings.seed, _steps(run))
        return by_smote(pool, method, run.settings.seed)

    return Extra(*run.journal.remembered((method, [digest(each.tobytes()) for each in pool]), draw))


def _class_rows(run: Run, name: str, pool: Pool, label: int, rounds: int) -> list[Extra]:
    """One GAN's rows for each round: as many again as the class has."""
    wanted = np.bincount([label]) * rounds * np.clip(np.sum(pool.y == label), FEWEST_NEW, MOST_NEW)
    plain = pool._replace(conditions=pool.conditions[:, :0])
    arrays = run.journal.remembered(
        (name, label), lambda: by_gan(plain, wanted, run.settings.seed, _steps(run), CLASS_GAN)
    )
    return [Extra(*each) for each in zip(*(np.split(array, rounds) for array in arrays), strict=True)]


def _looped(
    run: Run, name: str, task_with: Callable[[Extra], Task], pool: Pool, hyper: Hyper
) -> tuple[str, Extra, list[dict[str, Any]]]:
    """Retrains until every class's validation recall passes or the rounds end. The best worst class wins."""
    rounds, extra = QUICK_ROUNDS if run.settings.quick else ROUNDS, nothing_for(pool)
    unused: dict[int, list[Extra]] = {}
    history, table = [], []
    for number in range(rounds + 1):
        task, title = task_with(extra), f"{name}, round {number}"
        fitted = fit(run, title, task, hyper)
        classes = by_class(predict(fitted.network, task.validation))
        judged = [label for label in np.unique(pool.y).tolist() if classes["samples"][label]]
        failing = [label for label in judged if classes["recall"][label] < CLASS_THRESHOLD]
        lowest = round(float(classes["recall"][judged].min(initial=1)), 5)
        history.append(((lowest, fitted.merit), title, extra))
        table.append(
            {
                "round": number,
                "synthetic_rows": len(extra.like),
                "lowest_recall": lowest,
                "classes_under": len(failing),
            }
        )
        if not failing or number == rounds:
            break
        for label in failing:
            if label not in unused:
                unused[label] = _class_rows(run, name, pool, label, rounds)
            extra += unused[label].pop()
    _, title, extra = max(history, key=lambda each: each[0])
    return title, extra, table


def learn(run: Run, name: str, task_with: Callable[[Extra], Task], pool: Pool, plan: Plan) -> Learnt:
    """``task_with`` makes the task from the pool's rows and some synthetic ones, whose classes are the task's."""
    settings, tables = run.settings, {}
    balance, search = settings.balance or plan.balance, settings.search or plan.search
    hyper = plan.hyper._replace(epochs=settings.epochs or plan.hyper.epochs)
    if balance == "gan-loop":
        name, extra, tables["Rounds of the GAN loop, on validation data"] = _looped(
            run, name, task_with, pool, hyper
        )
    else:
        extra = balanced(run, pool, balance)
    task = task_with(extra)
    if search != "none":
        hyper, tables[f"Trials of the {search} search"] = searched(run, name, task, hyper, search)
    return Learnt(fit(run, name, task, hyper), hyper, extra, tables)
