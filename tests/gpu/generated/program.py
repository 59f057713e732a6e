"""A generated program as data, and its source text."""

from dataclasses import dataclass, replace

THREADS = 32
DYNAMIC_SHARED_BYTES = 8 * THREADS

# Three quarters of nvcc's time on a small file go to cuda_runtime.h, so most programs define its guards.
WITHOUT_RUNTIME_HEADER = ("-DBARE", "-D__CUDA_RUNTIME_H__", "-Xcompiler=-D__COMMON_FUNCTIONS_H__")
PRELUDE = """\
#ifdef BARE
#include <driver_types.h>
#include <device_launch_parameters.h>
extern "C" void exit(int) noexcept;
extern "C" __device__ int printf(const char *, ...);
extern "C" cudaError_t __cudaGetKernel(cudaKernel_t *, const void *);
extern "C" cudaError_t cudaLaunchKernel(const void *, dim3, dim3, void **, size_t, cudaStream_t);
cudaError_t __cudaLaunchKernel_helper(cudaKernel_t, dim3, dim3, void **, size_t, cudaStream_t);
#else
#include <cassert>
#include <cstdio>
#endif
#define T threadIdx.x
#define BARRIER(number) asm volatile("bar.sync " #number ";" ::: "memory")
typedef unsigned u32;
typedef unsigned long long u64;
typedef u32 (*Step)(u32, u32);
struct Shape { virtual __device__ u32 at(u32 x, u32 n) = 0; };
template <class P> static __device__ __forceinline__ P *opaque(P *p) { asm volatile("" : "+l"(p)); return p; }
"""


@dataclass(frozen=True)
class Statement:
    """It mixes something into `x`. In its text, @ stands for the literal and ... for the inner statements."""

    features: frozenset
    text: str
    uses: tuple = ()  # the keys of definitions
    literal: str = ""
    other_literals: tuple = ()
    inner: tuple = ()

    def source(self):
        return self.text.replace("@", self.literal).replace("...", "\n".join(s.source() for s in self.inner))


@dataclass(frozen=True)
class Definition:
    """A variable, function or class. In its text, @ stands for the literal and ... for the body."""

    file: str
    name: str
    kind: str
    external: bool
    text: str
    features: frozenset = frozenset()
    declaration: str = ""  # for other files, if they may use it
    level: int = 0  # code may only reach definitions of a lower level, so every call ends
    uses: tuple = ()
    literal: str = ""
    body: tuple = ()
    instances: tuple = ()  # of a kernel, as the host names them

    @property
    def key(self):
        return self.file, self.name

    def needs(self):
        return [*self.uses, *(key for statement in flatten(self.body) for key in statement.uses)]

    def source(self):
        body = "\n".join(statement.source() for statement in self.body).replace("\n", "\n    ")
        return self.text.replace("@", self.literal).replace("...", f"\n    {body}\n   ")


@dataclass(frozen=True)
class Target:
    """How a program is compiled, and where it runs."""

    chip: int
    arch: str
    virtual_arch: str
    linked: bool
    debug: bool
    bare: bool
    fatbin: bool

    @property
    def users_flags(self):
        """What `build` is told. It must find the rest in the program."""
        return [*["-G"] * self.debug, *WITHOUT_RUNTIME_HEADER * self.bare, "-w"]

    @property
    def features(self):
        switches = {
            "-rdc": self.linked,
            "-G": self.debug,
            "cuda_runtime.h": not self.bare,
            "fatbin": self.fatbin,
            "older virtual architecture": self.virtual_arch.removeprefix("compute") != self.arch.removeprefix("sm"),
        }
        return {self.arch, *(name for name, on in switches.items() if on)}


@dataclass(frozen=True)
class Program:
    target: Target
    files: tuple
    definitions: dict  # by key

    def changed(self, changes):
        """`changes` has definitions by key, and None for those that go. New ones come first, which moves the others."""
        new = {key: changes[key] for key in changes if key not in self.definitions}
        return replace(self, definitions={key: d for key, d in (new | self.definitions | changes).items() if d})

    def reached_from(self, keys):
        """Each after those that it needs."""
        found = {}

        def visit(key):
            if key not in found:
                for needed in self.definitions[key].needs():
                    visit(needed)
                found[key] = self.definitions[key]

        for key in keys:
            visit(key)
        return found

    def kernels(self):
        return [definition for definition in self.definitions.values() if definition.kind == "kernel"]

    def features(self):
        found = {*self.target.features, "several files" if len(self.files) > 1 else "one file"}
        for definition in self.definitions.values():
            found |= definition.features.union(*(statement.features for statement in flatten(definition.body)))
            found |= {"use across files" for file, _ in definition.needs() if file != definition.file}
        names = [name for _, name in self.definitions]
        return found | ({"one name in several files"} if len(set(names)) < len(names) else set())

    def source(self, file):
        own = [d for d in self.reached_from(k for k in self.definitions if k[0] == file).values() if d.file == file]
        foreign = {key: self.definitions[key].declaration for d in own for key in d.needs() if key[0] != file}
        kernels = sorted(f"(void *){instance}" for d in own for instance in d.instances)
        launched = f"void *launched_from_{file}[] = {{{', '.join(kernels) or 0}}};"
        return "\n".join([PRELUDE, *foreign.values(), *(d.source() for d in own), launched, ""])


def flatten(statements):
    for statement in statements:
        yield statement
        yield from flatten(statement.inner)
