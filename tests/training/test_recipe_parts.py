"""What the recipes share: splits, the training loop, search, balancing, frames and figures."""

from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from support import flows_of

from flowsight.capture.errors import InputError
from flowsight.models.features import to_rows
from flowsight.models.flow_network import FlowMlp, Merged
from flowsight.models.posture import VARIANTS, Posture
from flowsight.models.stage_network import StageCnn
from flowsight.training.journal import Journal
from flowsight.training.manifest import EVERY_FOLD
from flowsight.training.recipes import figures
from flowsight.training.recipes.balancing import Pool, shortfall
from flowsight.training.recipes.columns import Columns, least_correlated
from flowsight.training.recipes.fit import Hyper, Rows, Task, cross_entropy, fit, predict
from flowsight.training.recipes.flow_naming import FlowNamer, FrameSamples
from flowsight.training.recipes.framing import by_label, by_originator, runs_of
from flowsight.training.recipes.gan_loop import learners_for
from flowsight.training.recipes.learn import Plan, balanced, hyper_at, learn
from flowsight.training.recipes.mc_gcn import agreed
from flowsight.training.recipes.rowwise import with_extra
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.search import SEARCHES
from flowsight.training.recipes.settings import Settings
from flowsight.training.recipes.splits import at_most, by_fold, splits_to_run, within_classes

class_sizes = st.lists(st.integers(1, 120), min_size=1, max_size=5).map(lambda sizes: [60, *sizes])


def new_run(folder, device="cpu", **choices):
    torch.set_num_threads(1)
    return Run(Settings(**choices), Journal(folder, choices, []), folder, torch.device(device), {})


def blobs(counts, apart=6.0, seed=0):
    y = np.repeat(np.arange(len(counts)), counts)
    x = np.random.default_rng(seed).standard_normal((len(y), 4)) + apart * np.eye(4)[y]
    return Pool(x.astype(np.float32), y, np.zeros((len(y), 1), np.int8))


def task_of(x, y, validation, **more):
    def network():
        return torch.nn.Sequential(torch.nn.Dropout(0.1), FlowMlp(torch.from_numpy(validation.x), 3))

    return Task(network, Rows([x], y), Rows([validation.x], validation.y), **more)


@given(class_sizes, st.integers(0, 99))
def test_every_row_is_tested_once_and_never_in_two_parts(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    time = np.random.default_rng(seed).permutation(len(labels))
    splits = within_classes(labels, time)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(labels)))
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(len(labels)))
    train, validation, test = splits[0]
    earlier = np.concatenate([train, validation])
    for label in np.unique(labels[test]):
        assert time[test[labels[test] == label]].min() > time[earlier[labels[earlier] == label]].max()


def test_a_split_is_seventy_ten_and_twenty_of_each_class():
    labels = np.repeat([0, 1], [1000, 200])
    split = within_classes(labels, np.arange(1200))[0]
    assert [np.bincount(labels[part]).tolist() for part in split] == [[700, 140], [100, 20], [200, 40]]


def test_sources_that_only_train_are_never_tested_and_too_few_are_refused():
    fold = np.array([0, 1, 2, EVERY_FOLD])
    assert [[part.tolist() for part in split] for split in by_fold(fold)] == [
        [[2, 3], [1], [0]],
        [[0, 3], [2], [1]],
        [[1, 3], [0], [2]],
    ]
    with pytest.raises(InputError, match="three folds"):
        by_fold(fold[1:])
    with pytest.raises(InputError, match="4 labelled samples are too few"):
        within_classes(np.array([0, 0, 1, 1]), np.arange(4))


@pytest.mark.parametrize(("way", "first_test"), [("source", range(40, 80)), ("time", range(120, 160))])
def test_a_split_with_nothing_to_test_is_passed_over(way, first_test):
    rows = np.arange(200)
    samples = 0 * rows, rows, rows // 40
    [split] = splits_to_run(way, Settings(quick=True), *samples, (rows >= 40) & (rows < 160))
    assert split.test.tolist() == list(first_test)
    with pytest.raises(InputError, match="no fold has sources to validate and test on"):
        splits_to_run(way, Settings(), *samples, rows < 0)


def test_thinning_spares_the_small_classes():
    labels = np.repeat([0, 1, 2], [1000, 100, 5])
    assert np.bincount(labels[at_most(np.arange(1105), labels, 105, 0)]).tolist() == [50, 50, 5]


@given(class_sizes, st.integers(0, 99))
def test_figures_agree_with_scikit_learn(sizes, seed):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(len(sizes)), len(truth))
    ours = figures.figures([figures.Tested(truth, probabilities)], list(map(str, range(len(sizes)))))
    guess = probabilities.argmax(1)
    assert ours["confusion_matrix"] == metrics.confusion_matrix(truth, guess).tolist()
    assert ours["scores"]["macro_f1"] == pytest.approx(
        metrics.f1_score(truth, guess, average="macro"), abs=1e-5
    )
    assert (ours["roc"][0], ours["roc"][-1]) == ([0, 0], [1, 1])


def test_the_interval_is_students_over_the_folds():
    folds = [figures.Tested(np.zeros(10, int), np.eye(2)[(np.arange(10) < wrong) * 1]) for wrong in range(5)]
    row = figures.row("", folds)
    assert (row["accuracy"], row["accuracy_ci"]) == (0.8, 0.19632)


@pytest.mark.parametrize("patience", [None, 2])
def test_a_fit_that_was_killed_ends_with_the_weights_of_an_unbroken_one(tmp_path, patience):
    pool, hyper, steps = blobs([200, 100, 50], apart=1.5), Hyper(0.01, 50, 5), []

    def loss(network, inputs, targets):
        steps.append(1)
        if len(steps) == 17:
            raise KeyboardInterrupt
        return cross_entropy(network(*inputs), targets)

    task = task_of(pool.x, pool.y, blobs([50, 50, 50], 1.5, 1), loss=loss, patience=patience)
    with pytest.raises(KeyboardInterrupt):
        fit(new_run(tmp_path / "a"), "it", task, hyper)
    resumed = fit(new_run(tmp_path / "a"), "it", task, hyper)
    assert len(steps) == 17 + 7 * (resumed.epochs - 2)
    unbroken = fit(new_run(tmp_path / "b"), "it", task, hyper)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0)


def test_a_journal_forgets_when_the_data_or_the_choices_change(tmp_path):
    (data := tmp_path / "flows.csv").write_text("a")
    Journal(tmp_path, 1, [data]).write("step", {"x": torch.ones(1)})
    assert Journal(tmp_path, 1, [data]).read("step")["x"] == 1
    assert Journal(tmp_path, 2, [data]).read("step") is None
    data.write_text("ab")
    assert Journal(tmp_path, 1, [data]).read("step") is None


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_fit_on_the_gpu_learns_and_comes_back_on_the_cpu(tmp_path):
    pool = blobs([200, 100, 50])
    fitted = fit(new_run(tmp_path, "cuda"), "it", task_of(pool.x, pool.y, pool), Hyper(0.01, 50, 10))
    assert next(fitted.network.parameters()).device.type == "cpu"
    assert fitted.merit > 0.95


def test_cats_come_nearer_to_a_peak_than_random_search_does_on_the_same_budget():
    def best(search, seed):
        trials = SEARCHES[search](lambda place: -np.abs(place - 0.3).sum(), 3, np.random.default_rng(seed))
        places, merits = zip(*islice(trials, 60), strict=True)
        assert 0 <= np.min(places) <= np.max(places) <= 1
        return max(merits)

    assert np.mean([best("cso", seed) - best("random", seed) for seed in range(30)]) > 0.05


def test_the_search_spans_rate_batch_and_epochs():
    centre = Hyper(0.001, 640, 5)
    assert [hyper_at(np.full(3, at), centre) for at in (0, 0.5, 1)] == [
        (0.0001, 160, 2),
        centre,
        (0.01, 2560, 10),
    ]


@pytest.mark.parametrize("method", ["mf-cgan", "smote", "smote-enn", "borderline-smote", "svm-smote"])
def test_balancing_adds_rows_of_the_rare_classes_near_their_own(tmp_path, method):
    pool = blobs([300, 200, 40, 1], apart=3)
    assert shortfall(pool.y).tolist() == [0, 100, 60, 1]
    extra = balanced(new_run(tmp_path, quick=True), pool, method)
    added = np.bincount(pool.y[extra.like], minlength=4)
    assert (added <= shortfall(pool.y)).all()
    for label in (1, 2):
        assert extra.x[pool.y[extra.like] == label].mean(0).argmax() == label


def test_the_loop_feeds_only_the_class_that_fails_and_stops_when_none_does(tmp_path):
    def looped(name, pool, validation):
        def task_with(extra):
            return task_of(*with_extra(pool, extra), validation)

        learnt = learn(
            new_run(tmp_path / name, quick=True),
            "it",
            task_with,
            pool,
            Plan(Hyper(0.003, 200, 2), "gan-loop"),
        )
        return learnt.extra, *learnt.tables.values()

    pool = blobs([1000, 1000, 6])
    extra, rounds = looped("rare", pool, blobs([50, 50, 50], seed=1))
    assert set(pool.y[extra.like]) == {2}
    assert rounds[0]["lowest_recall"] < 0.9 and rounds[1]["lowest_recall"] > rounds[0]["lowest_recall"]
    extra, rounds = looped("even", blobs([1000, 1000, 1000]), blobs([50, 50, 50], seed=1))
    assert (len(extra.like), len(rounds)) == (0, 1)


def test_the_chosen_way_to_balance_is_not_also_its_own_rival():
    names = [each.name for each in learners_for(Settings(balance="smote", compare=True), 2, 1000)]
    assert names == ["MLP with smote", "MLP alone", "MLP with mf-cgan"]


def test_selection_drops_constants_and_then_copies_by_any_coefficient():
    a, b, c = np.random.default_rng(0).standard_normal((3, 500))
    columns = Columns(list("abcdef"), np.column_stack([a, np.exp(9 * a), b, 0 * a, -b, c]))
    assert least_correlated(columns, 3, 0).names == ["a", "c", "f"]
    assert least_correlated(columns, 6, 0).names == columns.names


def test_the_cnn_has_the_papers_parameters_as_keras_counts_them():
    state = StageCnn(5).state_dict()
    assert sum(each.numel() for name, each in state.items() if "num_batches" not in name) == 60_997


@pytest.mark.parametrize("variant", VARIANTS)
def test_posture_ignores_absent_nodes_and_the_order_of_the_others(variant):
    torch.manual_seed(0)
    network, nodes = Posture(5, 3, variant).eval(), torch.randn(1, 8, 5)
    adjacency = torch.zeros(1, 8, 8)
    adjacency[0, :6, :6] = torch.maximum(torch.eye(6), (torch.rand(6, 6) < 0.3).float())
    order, noisy = torch.randperm(8), torch.cat([nodes[:, :6], torch.randn(1, 2, 5)], 1)
    torch.testing.assert_close(
        network(noisy[:, order], adjacency[:, order][:, :, order]), network(nodes, adjacency)
    )


def test_merged_classes_add_their_probabilities():
    x = torch.randn(4, 3)
    merged, each = Merged(torch.nn.Identity(), [0, 1, 1])(x).softmax(1), x.softmax(1)
    torch.testing.assert_close(merged, torch.stack([each[:, 0], each[:, 1:].sum(1)], 1))


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=300),
    st.lists(st.integers(1, 50), min_size=1, max_size=4),
)
def test_each_row_is_in_one_frame_with_its_hosts_others_in_order(hosts, sizes):
    hosts = np.array(hosts)
    members = runs_of(hosts, np.arange(len(hosts)), np.array(sizes))
    assert members[members >= 0].tolist() == np.argsort(hosts, kind="stable").tolist()
    assert all(len(set(hosts[frame[frame >= 0]])) == 1 for frame in members)


def test_deployable_verdicts_depend_on_neither_labels_nor_the_gaps_between_flows(demo):
    rows = to_rows(flows_of(demo))[::7].copy()
    rows["own"]["present"] = 255
    hosts, y = np.unique(rows["src_lo"], return_inverse=True)[1], np.arange(len(rows)) % 2
    members = runs_of(hosts, np.arange(len(rows)), np.array([50]))
    frames = by_originator(rows, members)
    torch.manual_seed(0)
    network = FlowNamer(frames, len(frames), 1, y, 2)

    def verdicts(frames, y):
        return predict(network, FrameSamples(frames, y, np.array([0, 1]), np.array([0]), 0)).probabilities

    rows["start"] = rows["clock"] = np.cumsum(np.random.default_rng(0).integers(10**10, size=len(rows)))
    assert len(verdicts(frames, y)) == len(rows)
    np.testing.assert_array_equal(verdicts(by_originator(rows, members), 1 - y), verdicts(frames, y))


def test_the_papers_graph_joins_frames_of_one_label_and_no_others():
    y = np.arange(20) % 2
    frames = by_label(np.zeros((20, 4), np.float32), runs_of(np.arange(20), np.arange(20), np.array([50])), y)
    labels, present = y[frames.members[:, 0]], frames.adjacency.diagonal(0, 1, 2)
    neighbours = labels[np.arange(20)[:, None] - frames.ages]
    assert (neighbours == labels[:, None])[present].all() and present.sum() == 2 * 52


def test_the_second_opinion_changes_an_attacks_name_but_never_whether_it_is_one():
    framed, alone = (
        figures.Tested(np.array([1]), np.array([each])) for each in ([0.2, 0.16, 0.64], [0.9, 0.1, 0])
    )
    np.testing.assert_allclose(agreed(framed, alone).probabilities, [[0.2, 0.752, 0.048]], atol=1e-3)
