#!/usr/bin/env bash
# `make demo`. Works in build/demo, which it leaves for a closer look.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/build:$root/.tools/gpu-toolkit/bin:$root/.tools/cuda/bin:$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
rm -rf "$root/build/demo"
mkdir -p "$root/build/demo"
cd "$root/build/demo"
cp "$root"/examples/{app,edited,powers,fast}.cu .

original='0 2 4 6' edited='1000 1002 1004 1006'

step() { printf '\n== %s\n' "$*"; }
show() { echo "\$ $*" && "$@"; }
on_gpu() { echo "\$ $*" && "${simulator[@]}" "$@"; }

# Starts a program whose lines `expect` then reads.
start() {
    echo "\$ $*"
    exec {output}< <(exec "${simulator[@]}" "$@")
    program=$!
    trap 'kill "$program" 2>/dev/null || true' EXIT
}

expect() {
    local line
    read -r -u "$output" line || line='nothing'
    echo "$line"
    [ "$line" = "$1" ] || { echo "demo: the program should have printed $1" >&2 && exit 1; }
}

finish() {
    wait "$program"
    trap - EXIT
}

if nvidia-smi -L 2>/dev/null; then
    simulator=()
else
    simulator=("$root/build/tests/simgpu" --sm 121 --)
    echo "There is no GPU here, so THE GPU IS SIMULATED: NVIDIA's own driver library runs on a simulated GB10,"
    echo "which interprets the machine code that the driver submits."
fi

step "A slow kernel, and a rewrite of it"
sed -n '/^__global__/,/^}/p' powers.cu fast.cu
show nvcc powers.cu -o powers
on_gpu cubinshim try fast.cu -- ./powers 40

step "A rewrite with a mistake never reaches the program"
sed 's/exponent > 0/exponent > 1/' fast.cu >hasty.cu
if on_gpu cubinshim try hasty.cu -- ./powers; then
    echo "demo: the mistake should have been found" >&2 && exit 1
fi

step "The steps behind that, on another program"
sed -n '/^__global__/,/^}/p' app.cu
show nvcc app.cu -o app
start cubinshim run --dump dump -- ./app
expect "$original"
finish

step "An edit"
cat edited.cu
show cubinshim build edited.cu --against dump -o patches/edited.cubin

step "The same program, with the edit spliced in"
start cubinshim run --dir patches -- ./app
expect "$edited"
finish

step "A live swap and a revert, while it runs"
mv patches/edited.cubin .
start cubinshim run --dir patches --live -- ./app 600
expect "$original"
show cp edited.cubin patches/
expect "$edited"
show rm patches/edited.cubin
expect "$original"
kill "$program"
finish || true

[ ${#simulator[@]} = 0 ] || printf '\nThe GPU was simulated: the times are invented, and say nothing about the kernels.\n'
