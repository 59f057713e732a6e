#!/usr/bin/env bash
# Installs in each way that docs/install.md gives, outside the checkout, and splices a kernel with each install: on the
# simulated GPU, or for aarch64 under qemu on the test driver. `make deb wheel` comes first.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/.tools/cuda/bin:$PATH:/usr/local/cuda/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export XDG_CACHE_HOME=$scratch/cache PIP_DISABLE_PIP_VERSION_CHECK=1

simulated=("$root/build/tests/simgpu" --sm 121 --)
edited='1000 1002 1004 1006'
# These builds only have to work, and unoptimised ones are much sooner done.
quickly=CFLAGS=-O0

splice_with() {
    rm -rf patches
    "$1" build "$root/examples/edited.cu" --against app.cubin -o patches/edited.cubin
    "${simulated[@]}" "$1" run --dir patches -- ./app | grep -x "$edited"
}

try_source() {
    git clone -q "file://$root" clone
    make -s -C clone -j"$(nproc)" install "$quickly" PREFIX="$scratch/prefix" \
        CUDA_HOME="$(dirname "$(dirname "$(command -v nvcc)")")"
    splice_with prefix/bin/cubinshim
    export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig
    for linkage in "" --static; do
        # shellcheck disable=SC2046
        cc $linkage "$root/examples/splice_in_memory.c" $(pkg-config $linkage --cflags --libs cubinsplice) -o example
        LD_LIBRARY_PATH=prefix/lib ./example app.cubin patches/edited.cubin out.cubin
    done
    make -s -C clone uninstall PREFIX="$scratch/prefix"
    [ -z "$(find prefix ! -type d)" ]
}

try_deb() {
    local package
    package=$(echo "$root"/build/cubinshim_*_"$(dpkg --print-architecture)".deb)
    apt-get install --simulate -qq "$package"
    dpkg-deb --extract "$package" package
    splice_with package/usr/bin/cubinshim
    grep -q 'libiberty=' package/usr/share/doc/cubinshim/bundled/README
}

# Reads the loader's account of a process, as LD_DEBUG=libs gives it.
used_only_the_wheels_libelf() {
    [ "$(grep -o 'calling init: .*/lib\(elf\|z\)[-.].*' "$1" | sed 's|.*/||' | sort -u | xargs)" = \
        'libelf-cubinshim.so.1 libz-cubinshim.so.1' ]
}

try_wheel() {
    local wheel
    wheel=$(echo "$root"/build/cubinshim-*-manylinux_*_"$(uname -m)".whl)
    python3 -m venv venv
    venv/bin/pip install -q "$wheel" 'cuda-toolkit[nvcc,cccl]==13.0.*'
    grep -q 'elfutils=' venv/lib/python3*/site-packages/cubinshim-*/extra_metadata/bundled/README
    (
        # nvcc needs a host compiler, and nothing else is within reach.
        export PATH=/usr/bin:/bin CUDA_HOME=/nonexistent
        splice_with venv/bin/cubinshim
        "${simulated[@]}" venv/bin/cubinshim try "$root/examples/fast.cu" -- ./powers 40
    )
    LD_DEBUG=libs CUBINSHIM_DIR=patches LD_PRELOAD=$(venv/bin/cubinshim --shim-path) "${simulated[@]}" ./app \
        2>loaded | grep -x "$edited"
    used_only_the_wheels_libelf loaded

    venv/bin/pip install -q --target target "$wheel"
    splice_with target/bin/cubinshim

    venv/bin/pip uninstall -q -y cubinshim
    [ -z "$(find venv -name '*cubinshim*' ! -type d)" ]
    env "$quickly" venv/bin/pip install -q "git+file://$root"
    splice_with venv/bin/cubinshim
}

# splice_emulated COMMAND: the test driver must be given the image that the native command makes.
splice_emulated() {
    local tests=$root/build/aarch64/tests
    rm -rf driver && mkdir driver
    qemu-aarch64 "$1" splice app.cubin patches/edited.cubin -o emulated.cubin
    cmp emulated.cubin native.cubin
    printf '%s\n' new_context 'load path=app.cubin' | CUBINSHIM_DIR=patches TEST_DRIVER_LOG=driver \
        qemu-aarch64 -E LD_DEBUG=libs -E LD_LIBRARY_PATH="$tests/driver" \
        -E LD_PRELOAD="$(qemu-aarch64 "$1" --shim-path)" "$tests/client" look-up-v2 2>loaded >/dev/null
    cmp driver/*.image native.cubin
}

try_aarch64() {
    make -s -C "$root" BUILD=build/aarch64 CC=aarch64-linux-gnu-gcc build/aarch64/tests/{client,driver/libcuda.so.1}
    "$root/build/cubinshim" splice app.cubin patches/edited.cubin -o native.cubin

    dpkg-deb --extract "$root"/build/cubinshim_*_arm64.deb arm-package
    splice_emulated arm-package/usr/bin/cubinshim

    local wheel
    wheel=$(echo "$root"/build/cubinshim-*-manylinux_*_aarch64.whl)
    venv/bin/pip install -q --target arm-target --platform "$(basename "${wheel##*-}" .whl)" --no-deps "$wheel"
    splice_emulated arm-target/bin/cubinshim
    used_only_the_wheels_libelf loaded
}

make -s -C "$root" simgpu
nvcc -arch=sm_121 "$root/examples/app.cu" -o app
nvcc -arch=sm_121 "$root/examples/powers.cu" -o powers
nvcc -cubin -arch=sm_121 "$root/examples/app.cu" -o app.cubin

try_source
try_deb
try_wheel
if [ "$(uname -m)" = x86_64 ]; then
    try_aarch64
fi
