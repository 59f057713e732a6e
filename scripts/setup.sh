#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu: system packages through apt, and everything else under .tools/.
# Usage: scripts/setup.sh build|demo|test|lint|bench|cross|package...
set -euo pipefail
cd "$(dirname "$0")/.."

tools=.tools
libraries=(libelf-dev libzstd-dev liblz4-dev libyaml-dev libjson-c-dev libxxhash-dev libiberty-dev)
toolkit_wheels=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96
    nvidia-cuda-cccl==13.0.85 nvidia-nvjitlink==13.0.88)
library_wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.1.0.3 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
    nvidia-cusparse==12.6.3.3 nvidia-cudnn-cu13==9.19.0.56)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    local missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} = 0 ] && return
    echo "setup: installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

native() {
    printf '%s\n' "${@/%/:$(dpkg --print-architecture)}"
}

pip_install() {
    local stamp
    stamp=$tools/installed-$(printf '%s\n' "$@" | cat - requirements.txt | cksum | cut -d' ' -f1)
    [ -e "$stamp" ] && return
    apt_install python3 python3-venv ca-certificates
    [ -x $tools/venv/bin/pip ] || python3 -m venv $tools/venv
    echo "setup: installing Python packages into $tools/venv" >&2
    $tools/venv/bin/pip install -q "$@"
    touch "$stamp"
}

# NVIDIA's wheels unpack into one tree that has a toolkit's shape.
link_wheels() {
    local tree
    tree=$(echo $tools/venv/lib/python3*/site-packages/nvidia/cu13)
    ln -sfn "${tree#"$tools"/}" $tools/cuda
    ln -sfn lib "$tree/lib64"
    [ ! -e "$tree/lib/libcudart.so.13" ] || ln -sfn libcudart.so.13 "$tree/lib/libcudart.so"
}

installed_toolkit() {
    local nvcc
    nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc) && "$nvcc" --version | grep -q 'release 13' &&
        dirname "$(dirname "$(readlink -f "$nvcc")")"
}

setup_build() {
    # shellcheck disable=SC2046
    apt_install gcc g++ make pkgconf uthash-dev $(native libc6-dev "${libraries[@]}")
    if ! installed_toolkit >/dev/null; then
        pip_install "${toolkit_wheels[@]}"
        link_wheels
    fi
}

setup_demo() {
    setup_build
    # shellcheck disable=SC2046
    pip_install $(grep -E 'cuobjdump|nvdisasm' requirements.txt)
    link_wheels
}

# NVIDIA's driver library loads without a GPU. Where there is none installed, conda-forge has it.
fetch_driver_library() {
    [ -e $tools/driver/cuda-compat/libcuda.so.1 ] && return
    if command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$PWD/$tools/driver" -c conda-forge --no-deps cuda-compat-impl=595.45.04 >/dev/null
    else
        echo "setup: without micromamba or an installed driver, the tests on NVIDIA's driver library are skipped" >&2
    fi
}

setup_test() {
    setup_build
    # shellcheck disable=SC2046
    apt_install git openmpi-bin man-db $(native libjemalloc2)
    pip_install -r requirements.txt
    # The corpus is whatever NVIDIA libraries the toolkit has, and these if it has none.
    [ -e "$(installed_toolkit)/lib64/libcublas.so.13" ] || pip_install "${library_wheels[@]}"
    link_wheels
    fetch_driver_library
}

setup_lint() {
    apt_install clang clang-format clang-tidy shellcheck valgrind
    apt_install "libclang-rt-$(clang -dumpversion | cut -d. -f1)-dev"
    pip_install -r requirements.txt
}

setup_bench() {
    setup_test
    apt_install valgrind time
    [ -e "$(installed_toolkit)/lib64/libnccl.so.2" ] || pip_install nvidia-nccl-cu13==2.28.9
}

setup_cross() {
    dpkg --print-foreign-architectures | grep -qx arm64 || as_root dpkg --add-architecture arm64
    apt_install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user "${libraries[@]/%/:arm64}"
}

setup_package() {
    setup_build
    apt_install dpkg-dev
}

for what in "$@"; do
    "setup_$what"
done
