"""The verdicts keep their promises over 1,000 seeded comparisons of each kind. Run with -s for the table in the docs."""

import json
import math

import pytest
from scipy import optimize, stats

from support.programs import PROGRAMS, execute, report

RUNS = 1000
pytestmark = pytest.mark.plain


def rates(kind, launches, factor, ranks=1):
    lines = execute(PROGRAMS / "comparisons", kind, RUNS, launches, factor, ranks).stdout.splitlines()
    runs = [(verdict, *map(float, (truth, low, high))) for truth, verdict, _, low, high in map(str.split, lines)]
    assert len(runs) == RUNS
    faster, slower = (sum(verdict == wanted for verdict, *_ in runs) / RUNS for wanted in ("faster", "slower"))
    covered = sum(low <= truth <= high for _, truth, low, high in runs) / RUNS
    print(f"\n{kind}, {launches} launches, ratio {runs[0][1]:.2f}: {faster=:.1%} {slower=:.1%} {covered=:.1%}")
    assert covered >= 0.93
    return faster, slower


@pytest.mark.parametrize("kind", ["steady", "outliers", "pareto", "arguments", "shapes"])
def test_equal_kernels(kind):
    assert sum(rates(kind, 2000, 1)) <= 0.06


@pytest.mark.parametrize("kind", ["steady", "arguments"])
def test_eight_ranks_that_toss_the_same_coins(kind):
    assert sum(rates(kind, 1000, 1, ranks=8)) <= 0.06


@pytest.mark.parametrize(
    "kind, launches, factor, power",
    [
        ("steady", 2000, 0.98, 0.99),
        ("shapes", 4000, 0.98, 0.9),
        ("outliers", 10000, 0.8, 0.99),
        ("pareto", 10000, 0.8, 0.3),
        ("arguments", 10000, 0.8, 0.3),
    ],
)
def test_a_gain(kind, launches, factor, power):
    faster, slower = rates(kind, launches, factor)
    assert faster >= power and slower == 0


@pytest.mark.parametrize("kind, power", [("slow-tail", 0.85), ("slow-when-large", 0.95)])
def test_a_loss_in_a_kernel_that_is_usually_faster(kind, power):
    faster, slower = rates(kind, 10000, 1)
    assert slower >= power and faster == 0 == rates(kind, 2000, 1)[0]


def test_the_interval_is_fiellers(tmp_path):
    pairs = stats.lognorm.rvs(0.5, size=(200, 2), random_state=1) * [20, 30]
    a, b = 2 * pairs.T
    sums = [float(terms.sum()) for terms in (a, b, a * a, a * b, b * b)]
    shape = {"grid": [1, 1, 1], "launches": 400, "timed": 400, "samples": 400, "sums": sums}
    (tmp_path / "events").write_text(json.dumps({"v": 1, "event": "ab", "function": "k", "shapes": [shape]}))
    (result,) = report(tmp_path / "events")["ab"]

    def excess(ratio):
        unseen = 2 * 2 * math.sqrt(ratio * a.sum() * b.sum()) / 400
        return abs((b - ratio * a).sum()) / math.hypot(*(b - ratio * a), unseen) - stats.norm.ppf(0.975)

    ratio = b.sum() / a.sum()
    assert result["interval"] == pytest.approx([optimize.brentq(excess, ratio, end) for end in (0.1, 10)], rel=1e-9)
