#!/usr/bin/env bash
# Installs from a clone and from the package, outside the checkout, and splices a kernel with each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/.tools/cuda/bin:$PATH:/usr/local/cuda/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

make -s -C "$root" build/examples/app
nvcc -cubin -arch=sm_121 "$root/examples/kernel.cu" -o kernel.cubin

splice_with() {
    rm -rf patches received && mkdir received
    "$1" build "$root/examples/edited.cu" --against kernel.cubin -o patches/edited.cubin
    LD_LIBRARY_PATH=$root/build/tests/driver TEST_DRIVER_DEVICES=121 TEST_DRIVER_LOG=received \
        "$1" run --dir patches -- "$root/build/examples/app" kernel.cubin
    cuobjdump -sass "$(find received -type f ! -name calls.jsonl)" | grep 'FFMA.* 1000'
}

git clone -q "file://$root" clone
make -s -C clone -j"$(nproc)" install PREFIX="$scratch/prefix" CUDA_HOME="$(dirname "$(dirname "$(command -v nvcc)")")"
splice_with prefix/bin/cubinshim
export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig
for linkage in "" --static; do
    # shellcheck disable=SC2046
    cc $linkage "$root/examples/splice_in_memory.c" $(pkg-config $linkage --cflags --libs cubinsplice) -o example
    LD_LIBRARY_PATH=prefix/lib ./example kernel.cubin patches/edited.cubin out.cubin
done
make -s -C clone uninstall PREFIX="$scratch/prefix"
[ -z "$(find prefix ! -type d)" ]

package=$(echo "$root"/build/cubinshim_*_"$(dpkg --print-architecture)".deb)
apt-get install --simulate -qq "$package"
dpkg-deb --extract "$package" package
splice_with package/usr/bin/cubinshim
