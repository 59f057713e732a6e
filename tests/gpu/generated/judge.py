"""Runs the original, the rebuild and the spliced program on the simulated GPU, and gives each case its verdict."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from generated.making import Built, Failed, make_replacements
from support.programs import PATIENCE, SHIM, clean_environment
from support.simulator import read_launches, simulated
from support.toolkit import ROOT, cubin

RESOURCES = ("registers", "shared", "stack", "barriers")
# Where the compiler cannot bound the stack, the program has to set a limit.
UNBOUNDED = {"recursive callee", "call by pointer", "call by table", "call by stored pointer", "virtual call"}
STACK_LIMIT, NO_STACK_LIMIT = 8192, 0
NOT_SIMULATED_STATUS = 70
CALLS = {0x43, 0x44}  # the low byte of CALL.ABS and CALL.REL
BOUNDED = ("timeout", str(PATIENCE * 3), "prlimit", "--cpu=20")  # wrong code may loop for ever


class Kind(Enum):
    RIGHT = "right"
    REFUSED = "refused"
    NEEDLESSLY_REFUSED = "refused by `build`, though allowed"
    WRONG = "wrong"
    UNJUDGED = "could not be judged"
    IDLE = "not counted: the edit changes no number"


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    reason: str = ""  # the same for all cases of a sort
    details: str = ""


@dataclass
class Run:
    numbers: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    events: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    status: int = 0
    said: str = ""

    def differences(self, other):
        """A build has no variable that its code does not use, so only those of both are compared."""
        numbers = [k for k in self.numbers | other.numbers if self.numbers.get(k) != other.numbers.get(k)]
        return numbers + [k for k, value in self.variables.items() if other.variables.get(k, value) != value]


def job_of(built, original, features, patches=None):
    """The host fills only variables that the original has too: it is not rebuilt."""
    modules = [module.description(file) for file, module in built.modules.items()]
    names = {d.name for d in original.program.definitions.values() if d.external}
    known = [label for file, module in original.modules.items() for label in module.description(file)["variables"]]
    return {
        "modules": modules,
        "inputs": [label for label in known if label.split(":")[1] in names],
        "stack": STACK_LIMIT if features & UNBOUNDED else NO_STACK_LIMIT,
        "patches": patches and str(patches),
    }


def marker_for(target):
    sources = {
        name: f'extern "C" __global__ void marker(int *p) {{ *p = {len(name)}; }}' for name in ("original", "edited")
    }
    return {name: str(cubin(source, f"sm_{target.chip}")) for name, source in sources.items()}


def run_jobs(target, jobs, live=False):
    """In one process, since the driver is slow to start. If that dies, each job that is left gets one of its own."""
    if not jobs:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        (directory / "plan").write_text(json.dumps({"jobs": jobs, "marker": live and marker_for(target)}))
        variables = {"PYTHONPATH": ROOT / "tests/gpu", "CUDA_MODULE_LOADING": "EAGER", "CUDA_CACHE_DISABLE": 1}
        if jobs[0]["patches"]:
            settings = {"DIR": directory / "patches", "REPORT": directory / "events", "LIVE": int(live)}
            variables |= {"LD_PRELOAD": SHIM} | {f"CUBINSHIM_{key}": value for key, value in settings.items()}
        command = simulated(target.chip, sys.executable, "-m", "generated.host", "plan", log=directory / "log")
        done = subprocess.run(
            [*BOUNDED, "env", *(f"{key}={value}" for key, value in variables.items()), *map(str, command)],
            env=clean_environment(),
            cwd=directory,
            capture_output=True,
            text=True,
            errors="replace",
        )
        launches, runs = iter(read_launches(directory / "log")), []
    for line in done.stdout.splitlines():
        result = json.loads(line)
        # The stack that is submitted is the most that anything in the context needs, so the driver is asked instead.
        own = [replace(next(launches), stack=stack) for stack in result.pop("stacks")]
        runs.append(Run(**result, launches=own))
    if done.returncode and len(jobs) == 1:
        return [Run(status=done.returncode, said=done.stderr)]
    return runs + [run_jobs(target, [job], live)[0] for job in jobs[len(runs) :]]


def sort_of(message):
    """A message without its names and numbers."""
    message = re.sub(r"^cubinshim: |\S+\.(cu|cubin|fatbin|ptx): |^.*? not (replaced|applied): ", "", message.strip())
    message = re.sub(r"^.*? not (replaced|applied): ", "", message)
    message = re.sub(r"\S*(_\d+_|_Z|\$|dynamic\d)\S*(\([^)]*\))?", "X", message.replace("(anonymous namespace)", ""))
    return re.sub(r"(X,? )+", "X ", re.sub(r"0x\w+|\d+", "N", message))[:200]


def last_line(text):
    return text.strip().rpartition("\n")[2]


def operations(launch):
    """The low bits of each instruction. The rest holds addresses, which differ from load to load."""
    return launch.code[::16]


def is_untouched_leaf(ours, before):
    """Once its file takes a function's address, ptxas declares 24 registers even for a kernel that calls nothing."""
    same = (operations(ours), ours.registers) == (operations(before), before.registers)
    return same and not CALLS & set(operations(ours))


def compare_resources(before, spliced, rebuilt, resources):
    """With other code a kernel may need less. The interpreter stops one that uses more than it was given."""
    surplus = set()
    for label, old, ours, theirs in zip(
        spliced.numbers, before.launches, spliced.launches, rebuilt.launches, strict=True
    ):
        for resource in resources if operations(ours) == operations(theirs) else ():
            got, expected = getattr(ours, resource), getattr(theirs, resource)
            if got < expected and not (resource == "registers" and is_untouched_leaf(ours, old)):
                return Verdict(Kind.WRONG, f"{resource}: less than the rebuild's", f"{label}: {got} for {expected}")
            surplus |= {resource} if got > expected else set()
    return Verdict(Kind.RIGHT, f"with more than the rebuild's {', '.join(sorted(surplus))}" * bool(surplus))


def refusal(case, message, by_build):
    needless = by_build and all(edit.allowed for edit in case.edits)
    where = "" if by_build else "live: " if case.live else "at load: "
    return Verdict(Kind.NEEDLESSLY_REFUSED if needless else Kind.REFUSED, where + sort_of(last_line(message)), message)


def compare(case, before, rebuilt, spliced):
    if spliced.status:
        kind = Kind.UNJUDGED if spliced.status == NOT_SIMULATED_STATUS else Kind.WRONG
        return Verdict(kind, f"the spliced program fails: {sort_of(last_line(spliced.said))}", spliced.said)
    refusals = [event["reason"] for event in spliced.events if event["event"] == "refusal"]
    said = "\n".join(map(json.dumps, spliced.events))
    applied = any(event["event"] in ("splice", "swap") for event in spliced.events)
    if refusals and not applied and spliced.differences(before):
        return Verdict(Kind.WRONG, "refused, but the program does not compute what it did", said)
    if refusals and spliced.differences(rebuilt):  # else it was refused for another module, with a namesake
        return refusal(case, refusals[0], by_build=case.route != "plain compile" and not case.live)
    if differing := spliced.differences(rebuilt):
        if case.route == "plain compile" and not spliced.differences(before):
            return Verdict(Kind.REFUSED, "a miss, which the shim reports at exit", said)
        reason = "other numbers than the rebuild's" if spliced.differences(before) else "the edit is dropped"
        return Verdict(Kind.WRONG, reason, f"{', '.join(differing)}\n{said}")
    # After a swap the program's handle still tells the original's stack. nvlink leaves gaps in shared memory where
    # kernels share a variable, and a splice need not. So only the interpreter checks those.
    unchecked = {"stack"} if case.live else set()
    unchecked |= {"shared"} if "-rdc" in case.features else set()
    return compare_resources(before, spliced, rebuilt, [name for name in RESOURCES if name not in unchecked])


def build_or_name_kernels(directory, case, original, rebuilt):
    """Follows the advice to replace a device function's kernels, as its reader would. Also says if it did."""
    try:
        return make_replacements(directory, case, original, rebuilt), ""
    except Failed as failure:
        if "replace the kernels" not in failure.said or not case.edits[0].calling_kernels:
            raise
        patches = make_replacements(directory, case, original, rebuilt, case.edits[0].calling_kernels)
        return patches, "after the advice to replace the kernels, with -f"


def judge(directory, cases, make=build_or_name_kernels):
    """The cases are edits of one program. Gives their verdicts by seed, and leaves their files in `directory`."""
    shutil.rmtree(directory, ignore_errors=True)
    target, verdicts, builds, jobs, detours = cases[0].program.target, {}, {}, {}, {}
    try:
        original = Built(directory / "original", cases[0].program)
    except Failed as failure:
        return {case.seed: Verdict(Kind.UNJUDGED, "the original does not compile", str(failure)) for case in cases}
    for case in cases:
        try:
            builds[case.seed] = Built(directory / str(case.seed) / "rebuilt", case.rebuilt, original)
        except Failed as failure:
            verdicts[case.seed] = Verdict(Kind.UNJUDGED, "the edit does not compile", str(failure))

    cases = [case for case in cases if case.seed in builds]
    references = [job_of(builds[case.seed], original, case.features) for case in cases]
    before, *rebuilt = run_jobs(target, [job_of(original, original, original.program.features()), *references])
    expected = {case.seed: run for case, run in zip(cases, rebuilt, strict=True)}
    for case in cases:
        if failed := next((run for run in (before, expected[case.seed]) if run.status), None):
            reason = f"it fails without the shim: {sort_of(last_line(failed.said))}"
            verdicts[case.seed] = Verdict(Kind.UNJUDGED, reason, failed.said)
        elif not expected[case.seed].differences(before):
            verdicts[case.seed] = Verdict(Kind.IDLE)
        else:
            try:
                patches, detours[case.seed] = make(directory / str(case.seed), case, original, builds[case.seed])
                jobs[case.seed] = job_of(original, original, case.features, patches)
            except Failed as failure:
                crash = Verdict(Kind.WRONG, "`build` crashes", str(failure))
                verdicts[case.seed] = crash if failure.status < 0 else refusal(case, failure.said, by_build=True)

    cases = [case for case in cases if case.seed in jobs]
    for case, spliced in zip(cases, run_jobs(target, list(jobs.values()), any(c.live for c in cases)), strict=True):
        verdict = compare(case, before, expected[case.seed], spliced)
        verdicts[case.seed] = replace(verdict, reason="; ".join(filter(None, [verdict.reason, detours[case.seed]])))
    return verdicts
