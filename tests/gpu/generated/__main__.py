"""Judges a range of seeds and prints the counts. The exit status is 1 if a case is wrong."""

import argparse
import os
import shutil
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from generated.cases import EDITS_PER_PROGRAM, case_of
from generated.judge import Kind, judge
from support.programs import BUILD

KEPT = (Kind.WRONG, Kind.NEEDLESSLY_REFUSED, Kind.REFUSED, Kind.UNJUDGED)


def seeds_of(text):
    """As in 0-99,250."""
    ranges = [part.split("-") for part in text.split(",")]
    return sorted({seed for ends in ranges for seed in range(int(ends[0]), int(ends[-1]) + 1)})


def judge_program(root, seeds):
    """Keeps the files of the cases that someone should look at."""
    cases, directory = list(map(case_of, seeds)), root / f"{seeds[0]}-{seeds[-1]}"
    verdicts = judge(directory, cases)
    for seed, verdict in sorted(verdicts.items()):
        place = directory / str(seed)
        if verdict.kind not in KEPT:
            shutil.rmtree(place)
            continue
        place.mkdir(exist_ok=True)
        replay = f"make test-generated SEEDS={seed}"
        (place / "verdict.txt").write_text(f"{verdict.kind.value}: {verdict.reason}\n{verdict.details}\n\n{replay}\n")
        print(f"{place}: {verdict.kind.value}: {verdict.reason}", flush=True)
    if not any(verdict.kind in KEPT for verdict in verdicts.values()):
        shutil.rmtree(directory)
    return [(case, verdicts[case.seed]) for case in cases]


def print_counts(results):
    reasons, having, right = defaultdict(lambda: defaultdict(list)), Counter(), Counter()
    for case, verdict in results:
        reasons[verdict.kind][verdict.reason].append(case.seed)
        having.update(case.features if verdict.kind != Kind.IDLE else ())
        right.update(case.features if verdict.kind == Kind.RIGHT else ())
    print("\n cases  right  feature")
    for feature in sorted(having):
        print(f"{having[feature]:6} {right[feature]:6}  {feature}")
    print(f"\n{len(results)} seeds, {len({case.seed // EDITS_PER_PROGRAM for case, _ in results})} programs")
    for kind in Kind:
        print(f"{sum(map(len, reasons[kind].values())):6}  {kind.value}")
        for reason, seeds in sorted(reasons[kind].items(), key=lambda item: -len(item[1])):
            if reason:
                print(f"{len(seeds):12}  {reason} (seeds {','.join(map(str, seeds[:6]))}{',...' * bool(seeds[6:])})")
    print(f"{sum(os.times()[:4]):.0f} CPU seconds")


def main():
    parser = argparse.ArgumentParser(prog="generated", description=__doc__)
    parser.add_argument("seeds", type=seeds_of, help="such as 0-99,250")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--keep-in", type=Path, default=BUILD / "generated")
    arguments = parser.parse_args()
    programs = [list(seeds) for _, seeds in groupby(arguments.seeds, lambda seed: seed // EDITS_PER_PROGRAM)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        batches = pool.map(lambda seeds: judge_program(arguments.keep_in.resolve(), seeds), programs)
        results = [result for batch in batches for result in batch]
    print_counts(results)
    return any(verdict.kind == Kind.WRONG for _, verdict in results)


raise SystemExit(main())
