"""Writes statements, and the definitions that they need.

There are no races: control flow is the same in all threads wherever it leads to a barrier, a thread touches only its own
element of a global array, and barriers stand around every exchange. All arithmetic is unsigned or in range.
"""

from collections import Counter

from generated.program import THREADS, Definition, Statement

KERNEL_LEVEL = 3
# Few, so that the interpreter's cache of disassembly knows most instructions.
NUMBERS = tuple(map(str, (3, 5, 7, 11, 13, 17, 19, 23, 29, 37, 41, 43)))
DOUBLES = ("1.2345678901234", "2.7182818284591", "31.415926535897", "577.21566490153")
STRINGS = ("alphabet", "betatron", "gamma rays", "a much longer string than the others", "alphabeta")
GUARDS = (
    "__CUDA_ARCH__ >= 900",
    "__CUDA_ARCH__ >= 1200",
    "__CUDA_ARCH__ == 1210",
    "defined(__CUDA_ARCH_SPECIFIC__)",
    "defined(__CUDA_ARCH_FAMILY_SPECIFIC__)",
    "defined(__CUDA_ARCH_FEAT_SM90_ALL)",
    "defined(__CUDACC_RDC__)",
)

PLAIN = ("arithmetic", "registers", "double", "switch", "string", "guard", "local", "routine", "printf")
STATE = ("global_array", "read_only", "constant", "data_pointer", "shared", "dynamic_shared", "local_static")
CALLS = ("call", "template", "recursion")
INDIRECT_CALLS = ("pointer", "table", "virtual", "slot")
ANY = (*PLAIN, *STATE, *CALLS, *INDIRECT_CALLS, "managed")


class Author:
    """Each method that ANY names gives a statement for code of `level` in `file`. New definitions go into `files`."""

    def __init__(self, random, target, palette, files):
        self.random, self.target, self.palette, self.files = random, target, palette, files
        self.definitions, self.counts = {}, Counter()

    def chance(self, probability):
        return self.random.random() < probability

    def numbers(self, count):
        return ", ".join(self.random.choices(NUMBERS, k=count))

    def name(self, file, stem, external=False):
        """Each file counts for itself, so that internal names recur in other files."""
        stem = f"{stem}{file}" if external else stem
        self.counts[file, stem] += 1
        return f"{stem}_{self.counts[file, stem]}_"

    def statement(self, file, level):
        kinds = [kind for kind in self.palette if level > 1 or kind not in CALLS + INDIRECT_CALLS]
        return getattr(self, self.random.choice(kinds))(file, level)

    def statements(self, file, level, fewest, most):
        return tuple(self.statement(file, level) for _ in range(self.random.randint(fewest, most)))

    def made(self, features, text, uses=(), literals=NUMBERS, inner=()):
        literal = self.random.choice(literals)
        others = tuple(other for other in literals if other != literal)
        features = frozenset(filter(None, features))
        return Statement(features, text, tuple(d.key for d in uses), literal, others, inner)

    # Definitions

    def define(self, file, stem, kind, text, features=(), linkage=None, declaration="", uses=(), **fields):
        """In the texts, NAME stands for the name and STATIC for that keyword, where the linkage wants it."""
        linkage = linkage or self.random.choice(["external", "external", "static", "anonymous namespace"])
        name = self.name(file, stem, linkage == "external")
        text = text.replace("NAME", name).replace("STATIC ", "static " * (linkage == "static"))
        definition = Definition(
            file,
            name,
            kind,
            linkage == "external",
            f"namespace {{ {text} }}" if linkage == "anonymous namespace" else text,
            frozenset({linkage, *filter(None, features)}),
            declaration.replace("NAME", name) * (linkage == "external" and self.target.linked),
            uses=tuple(d.key for d in uses),
            instances=tuple(name + arguments for arguments in fields.pop("arguments", ())),
            **fields,
        )
        self.definitions[definition.key] = definition
        return definition

    def some(self, kind, file, level, make, shareable=False):
        """An old definition that the code can reach, or a new one. Another file can only have a `shareable` one."""
        known = [
            d
            for d in self.definitions.values()
            if d.kind == kind and d.level < level and (d.file == file or d.declaration)
        ]
        if known and self.chance(0.55):
            return self.random.choice(known)
        if shareable and self.target.linked and self.chance(0.5):
            return make(self.random.choice(self.files), "external")
        return make(file, None)

    def array(self, kind, space, file, level):
        def make(home, linkage):
            count = self.random.choice([1, 2, 3]) * THREADS if kind == "array" else self.random.choice([4, 5, 16])
            alignment = self.random.choice([0, 0, 16, 64, 256])
            filled = kind != "array" or self.chance(0.5)
            aligned = f"__align__({alignment}) " * bool(alignment)
            return self.define(
                home,
                "var",
                kind,
                f"STATIC {space} {aligned}u32 NAME[{count}]" + f" = {{@, {self.numbers(3)}}}" * filled + ";",
                ["initialiser" if filled else "no initialiser", alignment and "aligned variable"],
                linkage,
                f"extern {space} {aligned}u32 NAME[{count}];",
                literal=self.random.choice(NUMBERS) * filled,
            )

        return self.some(kind, file, level, make, shareable=True)

    def function(self, kind, file, level):
        def make(home, linkage):
            below = self.random.randint(1, level - 1)
            inlining = "__forceinline__" if kind == "inline" else "__noinline__"
            head = f"__device__ {inlining} u32 NAME(u32 x, u32 n)"
            salt = self.random.choice(NUMBERS)
            text = {
                "template": f"template <int N> STATIC {head} {{...return x * {salt} + N; }}",
                "recursive": f"STATIC {head} {{...return n % 4 ? NAME(x + 1, n - 1) * {salt} ^ x : x; }}",
            }.get(kind, f"STATIC {head} {{...return x * {salt} + n; }}")
            declaration = "extern __device__ u32 NAME(u32, u32);" * (kind in ("noinline", "recursive"))
            body = self.statements(home, below, 1, 2)
            return self.define(home, "fun", kind, text, (), linkage, declaration, level=below, body=body)

        return self.some(kind, file, level, make, shareable=kind in ("noinline", "recursive"))

    def kernel(self, file, body=None, stem="kernel", linkage=None):
        form = "plain" if linkage else self.random.choice(["plain", "plain", "template kernel", 'extern "C"'])
        salt = f"{ord(file)}{self.counts[file, 'kernels']}" if body is None else "1"
        self.counts[file, "kernels"] += 1
        prefix = {"plain": "STATIC", "template kernel": "template <int N> STATIC"}.get(form, form)
        start = f"out[T] + {salt}" + " * N" * (form == "template kernel")
        return self.define(
            file,
            stem,
            "kernel",
            f"{prefix} __global__ void NAME(u32 *out, u32 n) {{ u32 x = {start};...out[T] = x; }}",
            [form != "plain" and form],
            "external" if form == 'extern "C"' else linkage,
            level=KERNEL_LEVEL,
            body=body or self.statements(file, KERNEL_LEVEL, 1, 3),
            arguments=("<2>", "<3>") if form == "template kernel" else ("",),
        )

    # Statements that need no definition

    def arithmetic(self, file, level):
        return self.made([], self.random.choice(["x = x * @ + T;", "x = (x ^ x >> 7) + @ * n;"]))

    def registers(self, file, level):
        count = self.random.choice([12, 40])
        values = ", ".join(f"r{i} = x + {i}" for i in range(count))
        step = " ".join(f"r{i} = r{i} * @ + r{(i + 1) % count};" for i in range(count))
        total = " ^ ".join(f"r{i}" for i in range(count))
        loop = f'_Pragma("unroll 1") for (u32 i = 0; i < n % 2 + 1; i++) {{ {step} }}'
        return self.made(["many registers"], f"{{ u32 {values}; {loop} x += {total}; }}")

    def double(self, file, level):
        text = "x += (u32)(((x & 1023) * @ + 0.9876543210987) * 100.00000123);"
        return self.made(["double literal"], text, literals=DOUBLES)

    def switch(self, file, level):
        forms = ["x *= {}", "x ^= x >> {} % 8 + 1", "x += T * {}", "x = x << 3 | {}", "x -= n * {}"]
        cases = [self.random.choice(forms).format(number) for number in self.random.sample(NUMBERS, 9)]
        arms = " ".join(f'case {i}: {case}; asm volatile("// {i}"); break;' for i, case in enumerate(cases))
        return self.made(["switch"], f"switch ((x + @) % 10) {{ {arms} }}")

    def string(self, file, level):
        if self.chance(0.2):
            return self.made(["empty string"], 'x += opaque("")[0] + @;')
        return self.made(["string"], 'x = x * 3 + opaque("@")[T % 9];', literals=STRINGS)

    def guard(self, file, level):
        text = f"#if {self.random.choice(GUARDS)}\nx = x * 9 + @;\n#else\nx = x * 15 - @;\n#endif"
        return self.made(["guard"], text)

    def local(self, file, level):
        count = self.random.choice([8, 24, 300 if level == KERNEL_LEVEL else 100])
        fill = f"for (u32 i = 0; i < 4; i++) p[i * {count // 4}] = x * @ + i;"
        name = self.name(file, "local")
        text = f"{{ u32 {name}[{count}], *p = opaque({name}); {fill}\n...\nx += p[x % 4 * {count // 4}]; }}"
        return self.made(["local array"], text, inner=self.inner(file, level))

    def routine(self, file, level):
        texts = ["x += (u32)((x * 0x100000001ull + 77) / (n * 0x10001ull + @));", "x += (u32)(1e6 / (x % 64 + @.5));"]
        sine = "x += (u32)(1000 + 900 * sinf((x % 64 + @) * 1e6f));"
        return self.made(["compiler's routine"], self.random.choice(texts + [sine] * (not self.target.bare)))

    def printf(self, file, level):
        """It is linked but never called, since the interpreter could not."""
        if not self.target.bare and self.chance(0.5):
            return self.made(["assert"], "assert(n < 1000); x += @;")
        return self.made(["printf"], f'if (n > 1000) printf("{self.random.choice(STRINGS)} %u", x); x += @;')

    def inner(self, file, level):
        """It runs while the outer statement's memory is in use, and so shows an overlap."""
        return self.statements(file, level, 1, 1) if self.chance(0.6) else ()

    # Memory

    def exchange(self, feature, declaration, array, file, level, uses=(), alignment=4):
        barrier = f"BARRIER({self.random.choice([0, 0, 1, 3, 7])});"
        text = (
            f"{{ {declaration} {array}[T] = x * @; {barrier}\n...\n"
            f"x += {array}[(T + 1) % {THREADS}] + (u32)((u64)opaque({array}) % {alignment}); {barrier} }}"
        )
        place = "kernel" if level == KERNEL_LEVEL else "callee"
        return self.made(
            [f"{feature} in a {place}", alignment > 16 and "aligned shared"], text, uses, inner=self.inner(file, level)
        )

    def shared(self, file, level):
        alignment, count = self.random.choice([4, 4, 16, 128, 1024]), self.random.choice([32, 33, 64, 500])
        text = f"__shared__ __align__({alignment}) u32 NAME[{count}];"
        if self.chance(0.6):
            name = self.name(file, "tile")
            return self.exchange("shared", text.replace("NAME", name), name, file, level, alignment=alignment)
        tile = self.some("shared", file, level, lambda *_: self.define(file, "tile", "shared", f"STATIC {text}"))
        return self.exchange("file-scope shared", "", tile.name, file, level, [tile])

    def dynamic_shared(self, file, level):
        alignment = self.random.choice([4, 16, 128, 1024])
        name = f"dynamic{alignment}"
        declaration = f"extern __shared__ __align__({alignment}) u32 {name}[];"
        return self.exchange("dynamic shared", declaration, name, file, level, alignment=alignment)

    def update(self, feature, variable):
        alignment = next((a for a in (256, 64, 16) if f"__align__({a})" in variable.text), 4)
        check = f" + (u32)((u64)opaque({variable.name}) % {alignment})" * (alignment > 4 and self.chance(0.5))
        return self.made([feature], f"x += ({variable.name}[T] += x * @){check};", [variable])

    def global_array(self, file, level):
        return self.update("global", self.array("array", "__device__", file, level))

    def managed(self, file, level):
        def make(home, linkage):
            text = f"__managed__ u32 NAME[{THREADS}]"
            return self.define(
                home, "var", "managed", f"STATIC {text} = {{{self.numbers(2)}}};", (), linkage, f"extern {text};"
            )

        return self.update("managed", self.some("managed", file, level, make, shareable=True))

    def local_static(self, file, level):
        name = self.name(file, "calls")
        return self.made(
            ["static in a function"], f"{{ static u32 {name}[{THREADS}] = {{9}}; x += {name}[T] += x * @; }}"
        )

    def read_only(self, file, level):
        table = self.array("read-only", "__device__", file, level)
        return self.made(["read-only global"], f"x = x * @ + {table.name}[x % 4];", [table])

    def constant(self, file, level):
        table = self.array("constant", "__constant__", file, level)
        read = self.random.choice(["{}[x % 4]", "{}[n % 4]", "{}[0]", "opaque({})[x % 4]"]).format(table.name)
        return self.made(["constant"], f"x = x * @ + {read};", [table])

    def data_pointer(self, file, level):
        kind = self.random.choice(["array", "constant", "string"])
        space = self.random.choice(["__device__", "__constant__"])

        def make(home, linkage):
            if kind == "string":
                texts = ", ".join(f'"{text}"' for text in self.random.sample(STRINGS, 2))
                return self.define(home, "pointer", "to string", f"STATIC {space} const char *NAME[] = {{{texts}}};")
            to = self.array(kind, "__device__" if kind == "array" else "__constant__", home, level)
            value = to.name if kind == "array" else f"{to.name} + 1"
            return self.define(home, "pointer", f"to {kind}", f"STATIC {space} u32 *NAME = {value};", uses=[to])

        pointer = self.some(f"to {kind}", file, level, make)
        read = {"array": "({}[T] += x)", "constant": "{}[x % 3]", "string": "{}[x % 2][T % 8]"}[kind]
        return self.made([f"initialiser that points to {kind}"], f"x = @ * {read.format(pointer.name)} + x;", [pointer])

    # Calls

    def call(self, file, level):
        callee = self.function(self.random.choice(["inline", "noinline", "noinline"]), file, level)
        return self.made([f"{callee.kind} callee"], f"x += {callee.name}(x + @, n);", [callee])

    def template(self, file, level):
        callee = self.function("template", file, level)
        return self.made(["template callee"], f"x += {callee.name}<@>(x, n);", [callee], literals=NUMBERS[:3])

    def recursion(self, file, level):
        callee = self.function("recursive", file, level)
        return self.made(["recursive callee"], f"x += {callee.name}(x + @, n % 3);", [callee])

    def pointer(self, file, level):
        a, b = (self.function("noinline", file, level) for _ in range(2))
        return self.made(["call by pointer"], f"x += opaque(n % 2 ? {a.name} : {b.name})(x + @, n);", [a, b])

    def table(self, file, level):
        def make(home, linkage):
            steps = [self.function("noinline", home, level) for _ in range(2)]
            space = self.random.choice(["__device__", "__device__ const", "__constant__"])
            text = f"STATIC {space} Step NAME[] = {{{steps[0].name}, {steps[1].name}}};"
            return self.define(home, "steps", "table", text, uses=steps, level=max(step.level for step in steps))

        table = self.some("table", file, level, make)
        return self.made(["call by table"], f"x += {table.name}[n % 2](x + @, n);", [table])

    def virtual(self, file, level):
        def make(home, linkage):
            below = self.random.randint(1, level - 1)
            text = "struct NAME : Shape { __device__ u32 at(u32 x, u32 n) override {...return x + n; } };"
            linkage = self.random.choice(["external", "anonymous namespace"])
            return self.define(
                home, "Class", "class", text, (), linkage, level=below, body=self.statements(home, below, 1, 2)
            )

        a, b = (self.some("class", file, level, make) for _ in range(2))
        text = f"{{ {a.name} a; {b.name} b; x += opaque(n % 2 ? (Shape *)&a : &b)->at(x + @, n); }}"
        return self.made(["virtual call"], text, [a, b])

    def slot(self, file, level):
        """One kernel calls what another has stored."""

        def make(home, linkage):
            first = self.function("noinline", home, 2)
            text = f"__device__ Step NAME = {first.name};"
            return self.define(
                home, "slot", "slot", text, (), "external", "extern __device__ Step NAME;", [first], level=1
            )

        slot = self.some("slot", file, level, make, shareable=True)
        if self.chance(0.5):
            return self.made(["call by stored pointer"], f"x += {slot.name}(x + @, n);", [slot])
        callee = self.function("noinline", file, 2)
        text = f"x += {slot.name}(x + @, n); BARRIER(0); if (T == 0) {slot.name} = {callee.name}; BARRIER(0);"
        return self.made(["call by stored pointer", "stores a function's address"], text, [slot, callee])
