#!/usr/bin/env bash
# Installs from a clone and from the package, outside the checkout, and splices a kernel with each, on the simulated GPU.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export PATH=$root/.tools/cuda/bin:$PATH:/usr/local/cuda/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

make -s -C "$root" simgpu
nvcc -arch=sm_121 "$root/examples/app.cu" -o app
nvcc -cubin -arch=sm_121 "$root/examples/app.cu" -o app.cubin

splice_with() {
    rm -rf patches
    "$1" build "$root/examples/edited.cu" --against app.cubin -o patches/edited.cubin
    "$root/build/tests/simgpu" --sm 121 -- "$1" run --dir patches -- ./app | grep -x '1000 1002 1004 1006'
}

git clone -q "file://$root" clone
make -s -C clone -j"$(nproc)" install PREFIX="$scratch/prefix" CUDA_HOME="$(dirname "$(dirname "$(command -v nvcc)")")"
splice_with prefix/bin/cubinshim
export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig
for linkage in "" --static; do
    # shellcheck disable=SC2046
    cc $linkage "$root/examples/splice_in_memory.c" $(pkg-config $linkage --cflags --libs cubinsplice) -o example
    LD_LIBRARY_PATH=prefix/lib ./example app.cubin patches/edited.cubin out.cubin
done
make -s -C clone uninstall PREFIX="$scratch/prefix"
[ -z "$(find prefix ! -type d)" ]

package=$(echo "$root"/build/cubinshim_*_"$(dpkg --print-architecture)".deb)
apt-get install --simulate -qq "$package"
dpkg-deb --extract "$package" package
splice_with package/usr/bin/cubinshim
