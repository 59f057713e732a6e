"""From a seed to a program, an edit of it, and the route by which the edit reaches it."""

from dataclasses import dataclass, replace
from random import Random

from generated.author import ANY, CALLS, INDIRECT_CALLS, NUMBERS, PLAIN, STATE, Author
from generated.program import Program, Target, flatten

EDITS_PER_PROGRAM = 8
ARCHITECTURES = [  # the chip, the code and the virtual architecture
    (90, "sm_90", "compute_90"),
    (90, "sm_90a", "compute_90a"),
    (90, "sm_90", "compute_80"),
    (120, "sm_120", "compute_120"),
    (121, "sm_120", "compute_120"),
    (121, "sm_120f", "compute_120f"),
    (121, "sm_121", "compute_121"),
    (121, "sm_121a", "compute_121a"),
    (121, "sm_121", "compute_89"),
]
ROUTES = {"build": 7, "build --original": 5, "build from PTX": 2, "plain compile": 6}
LIVE_SHARE = 0.15


@dataclass(frozen=True)
class Edit:
    """It touches one file, and becomes one replacement."""

    file: str
    changes: dict
    features: frozenset
    separate: bool = False  # the edited function's callers are all in other files
    one_plain_kernel: bool = False  # it should need no template
    calling_kernels: tuple = ()  # the names of all that reach the edited device function, if all are in its file
    allowed: bool = True  # by docs/edits.md


@dataclass(frozen=True)
class Case:
    seed: int
    program: Program
    edits: tuple
    route: str
    live: bool

    @property
    def rebuilt(self):
        return self.program.changed({key: d for edit in self.edits for key, d in edit.changes.items()})

    @property
    def features(self):
        found = {*self.program.features(), *self.rebuilt.features(), f"route: {self.route}"}
        found |= {f"edit: {feature}" for edit in self.edits for feature in edit.features}
        return found | {name for name, on in [("route: --live", self.live), ("edit: two files", self.edits[1:])] if on}


def write_program(number):
    """Gives its author, and whether its edits are swapped in live."""
    random = Random(f"program {number}")
    live = random.random() < LIVE_SHARE
    linked, debug, bare, fatbin = (random.random() < share for share in (0.5, 0.15, 0.95, 0.3))
    target = Target(*random.choice(ARCHITECTURES), linked, debug, bare, fatbin)
    files = tuple("abc"[: random.choice([1, 2, 2, 3] if linked else [1, 1, 2])])
    # A few features at a time meet each other more often, and one that is refused does not hide the rest.
    palette = [random.choice(PLAIN), random.choice(STATE), *random.sample(ANY, random.randint(2, 6))]
    palette += ["call", random.choice(CALLS + INDIRECT_CALLS)] * linked
    if live:
        palette = [kind for kind in palette if kind not in (*INDIRECT_CALLS, "managed")]
    author = Author(random, target, palette, files)
    for file in files:
        for _ in range(random.randint(2, 3) if len(files) == 1 else random.randint(1, 2)):
            author.kernel(file)
    if files[1:] and random.random() < 0.3:
        add_twins(author)
    return author, live


def add_twins(author):
    """Static kernels of one name, which differ only in a literal."""
    model = author.random.choice([author.string, author.double])(author.files[0], 1)
    for file, literal in zip(author.files, model.other_literals, strict=False):
        twin = replace(
            model, literal=literal, other_literals=(model.literal,), features=model.features | {"twin kernels"}
        )
        author.kernel(file, (twin,), "twin", "static")


def rewrite(body, old, new):
    """Puts the statements `new` in the place of `old`, at any depth."""
    return tuple(
        result for s in body for result in (new if s is old else [replace(s, inner=rewrite(s.inner, old, new))])
    )


def edit_function(author, program, function, may_prune):
    random = author.random
    old = random.choice(list(flatten(function.body)))
    action = random.choice(["change", "change", "add", "add", "add", "replace", "remove"])
    author.definitions, author.files = dict(program.definitions), (function.file,)
    fresh = author.statements(function.file, function.level, 1, 2) if action in ("add", "replace") else ()
    new = {
        "change": [replace(old, literal=random.choice(old.other_literals))],
        "add": random.choice([[old, *fresh], [*fresh, old]]),
    }.get(action, fresh)
    changes = {key: d for key, d in author.definitions.items() if key not in program.definitions}
    changes[function.key] = replace(function, body=rewrite(function.body, old, new))
    if may_prune and random.random() < 0.5:
        changes |= unused_in(program.changed(changes), function.file)

    touched = [*flatten(fresh), *([] if action == "add" else [old])]
    is_kernel = function.kind == "kernel"
    callers = [d.file for d in program.definitions.values() if function.key in d.needs()]
    reaching = [k for k in program.kernels() if not is_kernel and function.key in program.reached_from([k.key])]
    return Edit(
        function.file,
        changes,
        frozenset(
            {action, "in a kernel" if is_kernel else "in a device function"}.union(*(s.features for s in touched))
        ),
        separate=not is_kernel and function.file not in callers,
        calling_kernels=tuple(k.name for k in reaching if {k.file for k in reaching} == {function.file}),
        one_plain_kernel=function.external and len(function.instances) == 1,
    )


def unused_in(program, file):
    kept = program.reached_from(key for key, d in program.definitions.items() if d.kind == "kernel" or key[0] != file)
    return {key: None for key in program.definitions if key not in kept}


def edit_initialiser(random, variable):
    changed = replace(variable, literal=random.choice([n for n in NUMBERS if n != variable.literal]))
    return Edit(variable.file, {variable.key: changed}, frozenset({"initialiser"}), allowed=False)


def case_of(seed):
    author, live = write_program(seed // EDITS_PER_PROGRAM)
    program = Program(author.target, author.files, dict(author.definitions))
    random = author.random = Random(f"edit {seed}")
    author.palette = [*author.palette, *random.sample(PLAIN + STATE if live else ANY, 3)]
    (route,) = random.choices(list(ROUTES), list(ROUTES.values()))

    kernels, draw = program.kernels(), random.random()
    callees = [d for d in program.definitions.values() if d.body and d.kind != "kernel"]
    variables = [d for d in program.definitions.values() if d.literal]
    neighbours = [
        (a, b) for a in kernels for b in kernels if a.key < b.key and (a.file == b.file or program.target.linked)
    ]
    if draw < 0.02 and variables:
        edits = [edit_initialiser(random, random.choice(variables))]
    elif draw < 0.15 and neighbours:
        edits = [edit_function(author, program, kernel, False) for kernel in random.choice(neighbours)]
    else:
        edits = [edit_function(author, program, random.choice(callees if draw > 0.6 and callees else kernels), True)]
    return Case(seed, program, tuple(edits), route, live)
