"""The statistics agree with SciPy, and keep their promises over 1,000 seeded runs of the whole shim."""

import json

import numpy
import pytest
from scipy import stats

from support.elf import code_id
from support.kernels import kernel, module
from support.programs import PROGRAMS, execute
from support.toolkit import cubin

TRIALS = 1000


def estimate(*shapes):
    text = "".join("".join(f"{a:.9g} {b:.9g}\n" for a, b in pairs) + "\n" for pairs in shapes)
    return [list(map(float, line.split())) for line in execute(PROGRAMS / "estimate", input=text).stdout.splitlines()]


def sample(seed, count, microseconds, ratio):
    noise = numpy.exp(0.05 * numpy.random.default_rng(seed).standard_t(3, (count, 2)))
    return (noise * [microseconds, microseconds * ratio]).astype(numpy.float32)


@pytest.mark.portable
@pytest.mark.parametrize("count, ratio", [(15, 0.2), (16, 1), (101, 1.02), (4096, 30)])
def test_one_shape_is_yuens_interval(count, ratio):
    pairs = sample(count, count, 50, ratio)
    logs = numpy.log(pairs[:, 1].astype(float) / pairs[:, 0])
    (log_ratio, error, freedom, t), overall = estimate(pairs)
    assert log_ratio == pytest.approx(stats.trim_mean(logs, 0.2), abs=1e-12)
    # Against a constant, Yuen's two-sample test is the one-sample test.
    yuen = stats.ttest_ind(logs, numpy.zeros(count), trim=0.2, equal_var=False)
    assert (log_ratio / error, freedom) == pytest.approx((yuen.statistic, yuen.df), rel=1e-9)
    assert t == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-4)
    assert overall[1:] == pytest.approx(numpy.exp(yuen.confidence_interval()), rel=1e-5)


def test_shapes_are_weighted_by_their_time():
    *_, (ratio, low, high) = estimate(sample(1, 1000, 10, 2), sample(2, 100, 900, 0.5))
    assert low < (1000 * 20 + 100 * 450) / (1000 * 10 + 100 * 900) < high and high / low < 1.06 and low < ratio < high


def trials(bench, scale, first_seed, shapes):
    """2,000 launches each, with 5% noise, a 10% drift, and 2% of launches 2 to 20 times as slow."""
    edit = bench.patch(cubin(kernel("longer")))
    for seed in range(first_seed, first_seed + TRIALS):
        bench.run(
            "hosts",
            "several_launches",
            cubin(module()),
            2000,
            shapes,
            ab=1,
            report="events",
            TEST_DRIVER_LOG=None,
            TEST_DRIVER_SEED=seed,
            TEST_DRIVER_SCALED_CODE=code_id(edit),
            TEST_DRIVER_SCALE=scale,
            TEST_DRIVER_NOISE=0.05,
            TEST_DRIVER_DRIFT=0.1,
            TEST_DRIVER_OUTLIERS=0.02,
        )
    events = map(json.loads, (bench.directory / "events").read_text().splitlines())
    results = [event for event in events if event["event"] == "ab" and not event["provisional"]]
    assert len(results) == TRIALS
    return results


def covering(results, ratio):
    return sum(result["interval"][0] <= ratio <= result["interval"][1] for result in results) / TRIALS


@pytest.mark.plain
def test_equal_kernels(bench):
    results = trials(bench, 1, 1, shapes=4)
    alarms = sum(result["verdict"] in ("faster", "slower") for result in results) / TRIALS
    print(f"false alarms {alarms:.1%}, coverage {covering(results, 1):.1%}")
    assert alarms <= 0.07 and covering(results, 1) >= 0.93


@pytest.mark.plain
def test_a_gain_of_two_percent(bench):
    results = trials(bench, 0.98, 1 + TRIALS, shapes=4)
    found = sum(result["verdict"] == "faster" for result in results) / TRIALS
    print(f"found {found:.1%}, coverage {covering(results, 0.98):.1%}")
    assert found >= 0.95 and covering(results, 0.98) >= 0.93
