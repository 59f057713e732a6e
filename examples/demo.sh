#!/usr/bin/env bash
# `make demo`. Works in build/demo, which it leaves for a closer look.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/build:$root/.tools/cuda/bin:$PATH:/usr/local/cuda/bin
rm -rf "$root/build/demo"
mkdir -p "$root/build/demo/"{patches,received}
cd "$root/build/demo"
cp "$root"/examples/{kernel,edited}.cu "$root/build/examples/app" .

step() { printf '\n== %s\n' "$*"; }
show() { echo "\$ $*" && "$@"; }

if sm=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader -i 0 2>/dev/null); then
    sm=${sm/./} simulated=
else
    sm=121 simulated=" (SIMULATED)"
    echo "There is no GPU here, so the program runs on a test driver. NO KERNEL RUNS, and its results stay 0."
    export LD_LIBRARY_PATH=$root/build/tests/driver TEST_DRIVER_DEVICES=$sm TEST_DRIVER_NOISE=0.05
fi

step "A program"
cat kernel.cu
show nvcc -cubin -arch="sm_$sm" kernel.cu -o kernel.cubin
show ./app kernel.cubin

step "An edit"
show diff kernel.cu edited.cu || true
show cubinshim build edited.cu --against kernel.cubin -o patches/edited.cubin

step "The same program, with the edit spliced in"
TEST_DRIVER_LOG=received show cubinshim run --dir patches -- ./app kernel.cubin
if [ "$simulated" ]; then
    echo "This is the code that the driver received, against the program's own:"
    show cubinshim diff kernel.cubin "$(find received -type f ! -name calls.jsonl)" || true
fi

step "A live swap and a revert, while it runs$simulated"
mv patches/edited.cubin .
show cubinshim run --dir patches --live -- ./app kernel.cubin 35 &
sleep 1.5 && show cp edited.cubin patches/
sleep 1 && show rm patches/edited.cubin
wait $!

step "Which is faster?$simulated"
show cubinshim run --patch edited.cubin --ab --report events.jsonl -- ./app kernel.cubin 10 >/dev/null
show cubinshim report events.jsonl
[ -z "$simulated" ] || echo "No kernel ran: these times come from the test driver's simulated clock."
