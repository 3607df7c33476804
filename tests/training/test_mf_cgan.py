import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import flows_of

from flowsight.capture.packets import TCP
from flowsight.models.features import COLUMNS_READ, to_rows
from flowsight.training.mf_cgan import FlowGan, TabularGan

KEPT = ["start", "src_hi", "src_lo", "dst_hi", "dst_lo", "src_port", "dst_port", "protocol", "icmp_type"]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def flows(demo):
    flows = flows_of(demo)
    return flows[np.argsort(flows["start"], kind="stable")]


class Arbitrary:
    """A generator at its worst: any value of each column, with no regard to the others or the conditions."""

    def __init__(self, gan):
        self.values = [np.unique(column) for column in np.vstack(list(gan.core._sorted.values())).T]

    def generate(self, conditions, random):
        return np.column_stack([random.choice(values, len(conditions)) for values in self.values])


@pytest.fixture(scope="module")
def gan(flows):
    return FlowGan.fit(flows, flows["protocol"], seed=0, steps=5)


def assert_could_be_values(count, total, largest, mean, deviation):
    squares = (count - 1) * deviation**2 + total * mean
    assert np.allclose(mean * count, total)
    assert ((mean <= largest) & (largest <= total)).all()
    assert ((largest**2.0 <= squares * (1 + 1e-9)) & (squares <= total * (largest * (1 + 1e-9)))).all()
    assert not deviation[count < 2].any()


def assert_valid(flows):
    packets, is_tcp = flows["fwd_packets"] + flows["bwd_packets"], flows["protocol"] == TCP
    assert all((flows[field] >= 0).all() for field in COLUMNS_READ if not field.startswith("icmp_"))
    assert all((flows[flag] <= packets * is_tcp).all() for flag in ("syn", "fin", "ack"))
    assert_could_be_values(packets - 1, *(flows[f] for f in ("duration", "gap_max", "gap_mean", "gap_std")))
    for side in ("fwd", "bwd"):
        own = {field[4:]: flows[field] for field in COLUMNS_READ if field.startswith(side)}
        assert_could_be_values(
            *(own[f] for f in ("packets", "bytes", "length_max", "length_mean", "length_std"))
        )
        assert (own["data_packets"] <= own["packets"]).all()
        assert (own["bytes"] <= own["data_packets"] * own["length_max"].astype(np.int64)).all()
        assert (own["bytes"] >= own["length_max"] + own["data_packets"] - 1).all()
        assert (own["rst"] <= own["packets"] * is_tcp).all()
        assert (own["gap_mean"] * (own["packets"] - 1) <= flows["duration"] + 1e-3).all()
        assert not own["gap_mean"][own["packets"] < 2].any()


def test_metered_flows_pass_the_check_of_validity(flows):
    assert_valid(flows)


@given(seed=st.integers(0, 2**32), count=st.integers(0, 300), at_its_worst=st.booleans())
def test_generated_flows_are_valid_and_answered_as_before(flows, gan, seed, count, at_its_worst):
    random = np.random.default_rng(seed)
    old = flows[np.sort(random.choice(len(flows), count))]
    new = (FlowGan(Arbitrary(gan)) if at_its_worst else gan).regenerate(old, old["protocol"], random)
    assert_valid(new)
    assert new[KEPT].tolist() == old[KEPT].tolist()
    assert (new["clock"] == new["start"]).all()
    assert (to_rows(new)["reply"] == to_rows(old)["reply"]).all()


def test_a_seed_repeats_a_fit_and_leaves_torchs_own_alone(flows, gan):
    state, labels = torch.get_rng_state(), flows["protocol"]
    first, same, other = (
        each.regenerate(flows, labels, np.random.default_rng(0))
        for each in (gan, FlowGan.fit(flows, labels, 0, steps=5), FlowGan.fit(flows, labels, 1, steps=5))
    )
    assert (first == same).all()
    assert (first != other).any()
    assert torch.equal(state, torch.get_rng_state())


def test_the_gan_learns_what_a_condition_says_even_of_a_rare_class():
    random = np.random.default_rng(0)
    conditions = np.column_stack([np.arange(2000) < 40, np.arange(2000) % 2])
    is_high = conditions[:, 0] != conditions[:, 1]
    matrix = random.normal(10 * is_high[:, None], 1, (2000, 2))
    generated = TabularGan(matrix, conditions, seed=0, steps=200).generate(conditions, random)
    is_right = (generated > 5) == is_high[:, None]
    assert min(is_right[:40].mean(), is_right[40:].mean()) > 0.8


def test_a_class_that_was_not_fitted_is_refused(flows, gan):
    with pytest.raises(ValueError, match="class 999"):
        gan.regenerate(flows[:1], np.array([999]), np.random.default_rng(0))
