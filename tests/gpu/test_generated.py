"""A sample of the generated cases, and that their judge can fail. `make test-generated` is the long run."""

from dataclasses import replace

import pytest
from generated.cases import case_of
from generated.judge import RESOURCES, Kind, Run, compare, judge
from generated.making import Built, make_replacements

from support.simulator import LAUNCHER, Launch

pytestmark = pytest.mark.skipif(not LAUNCHER.exists(), reason="the judge is the simulated GPU")

SAMPLE = [
    (0, 2),
    (13,),
    (16, 17, 19),
    (27, 29, 30),
    (89,),
    (150,),
    (160, 163),
    (177,),
    (185,),
    (193,),
    (264,),
    (335,),
    (517,),
    (576,),
]  # the seeds of each row share a program
SPOILED = 9  # `build` takes its edit and the next seed's


@pytest.mark.parametrize("seeds", SAMPLE, ids=str)
def test_the_splice_computes_what_the_rebuild_does(tmp_path, seeds):
    verdicts = judge(tmp_path / "cases", list(map(case_of, seeds)))
    assert {seed: verdicts[seed] for seed in seeds if verdicts[seed].kind != Kind.RIGHT} == {}


def test_a_replacement_from_another_edit_is_wrong(tmp_path):
    def make_another(directory, case, original, _):
        other = case_of(case.seed + 1)
        return make_replacements(directory, other, original, Built(directory / "other", other.rebuilt, original)), ""

    (verdict,) = judge(tmp_path / "cases", [case_of(SPOILED)], make_another).values()
    assert (verdict.kind, verdict.reason) == (Kind.WRONG, "other numbers than the rebuild's")


LAUNCH = Launch(b"code", (1, 1, 1), (32, 1, 1), 24, 2, 2048, 64, "name", {}, {})
BEFORE, REBUILT = (Run({"kernel": value}, {"variable": value}, launches=[LAUNCH]) for value in ("00", "01"))
FAULTS = {
    "a dropped edit": BEFORE,
    "another variable": replace(REBUILT, variables=BEFORE.variables),
    "a crash": Run(status=-11),
    "applied though refused": replace(REBUILT, events=[{"event": "refusal", "reason": "no"}]),
    **{f"too little: {name}": replace(REBUILT, launches=[replace(LAUNCH, **{name: 1})]) for name in RESOURCES},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_comparison_can_fail(fault):
    case = case_of(SPOILED)
    assert compare(case, BEFORE, REBUILT, REBUILT).kind == Kind.RIGHT
    assert compare(case, BEFORE, REBUILT, FAULTS[fault]).kind == Kind.WRONG
