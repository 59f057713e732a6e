#!/usr/bin/env bash
# Installs what is missing on Debian or Ubuntu: system packages through apt, and everything else under .tools/.
# Usage: scripts/setup.sh build|demo|test|frameworks|lint|bench|cross|package|wheel...
set -euo pipefail
cd "$(dirname "$0")/.."

tools=.tools
libraries=(libelf-dev libzstd-dev liblz4-dev libyaml-dev libjson-c-dev libxxhash-dev libiberty-dev zlib1g-dev)
toolkit_wheels=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96
    nvidia-cuda-cccl==13.0.85 nvidia-nvjitlink==13.0.88)
library_wheels=(nvidia-cuda-nvrtc==13.0.88 nvidia-cublas==13.1.0.3 nvidia-curand==10.4.0.35 nvidia-cusolver==12.0.4.66
    nvidia-cusparse==12.6.3.3 nvidia-cufft==12.0.0.61 nvidia-cudnn-cu13==9.19.0.56)
# The driver library that the simulated GPU is written for, and the newest CUDA that it supports.
driver_library=595.45.04 driver_library_cuda=13.2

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

# A file's name for having done what the arguments describe.
stamp_of() {
    echo "installed-$(printf '%s\n' "$@" | cksum | cut -d' ' -f1)"
}

# venv_install NAME REQUIREMENTS PIP-ARGUMENT...: runs again only when the arguments or the requirements change.
venv_install() {
    local venv=$tools/$1 stamp
    stamp=$venv/$(stamp_of "${@:3}" "$(<"$2")")
    [ -e "$stamp" ] && return
    apt_install python3 python3-venv ca-certificates
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    echo "setup: installing Python packages into $venv" >&2
    "$venv/bin/pip" install -q "${@:3}"
    touch "$stamp"
}

pip_install() {
    venv_install venv requirements.txt "$@"
}

# conda_install NAME [--no-deps] SPEC...
conda_install() {
    local prefix=$tools/$1 stamp
    stamp=$prefix/$(stamp_of "${@:2}")
    [ -e "$stamp" ] && return
    pip_install "$(grep py-rattler requirements.txt)"
    echo "setup: installing from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    $tools/venv/bin/python scripts/conda_install.py "$prefix" "${@:2}"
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

machine_nvcc() {
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v nvcc
}

release_of() {
    "$1" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p'
}

installed_toolkit() {
    local nvcc
    nvcc=$(machine_nvcc) && [[ $(release_of "$nvcc") = 13.* ]] && dirname "$(dirname "$(readlink -f "$nvcc")")"
}

has_gpu() {
    nvidia-smi -L >/dev/null 2>&1
}

# A driver refuses the PTX of any newer toolkit, even of a minor release. So where the usual nvcc is too new, programs
# that are to run get the newest that is not. PyPI has no nvcc before CUDA 13.
match_toolkit_to_driver() {
    local supported=$driver_library_cuda usual
    if has_gpu; then
        supported=$(nvidia-smi -q | sed -n 's/^CUDA Version *: *\([0-9.]*\).*/\1/p')
        [ "$supported" ] || { echo "setup: nvidia-smi -q does not say which CUDA the driver supports" >&2 && exit 1; }
    fi
    usual=$(PATH=$tools/cuda/bin:$PATH machine_nvcc)
    if dpkg --compare-versions "$(release_of "$usual")" le "$supported"; then
        rm -rf $tools/gpu-toolkit
    else
        conda_install gpu-toolkit cuda-nvcc-impl "cuda-version <=$supported"
    fi
}

fetch_driver_library() {
    conda_install driver --no-deps "cuda-compat-impl ==$driver_library"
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
    match_toolkit_to_driver
    has_gpu || fetch_driver_library
}

setup_test() {
    setup_build
    # shellcheck disable=SC2046
    apt_install git openmpi-bin man-db $(native libjemalloc2)
    pip_install -r requirements.txt
    # The corpus is whatever NVIDIA libraries the toolkit has, and these if it has none.
    [ -e "$(installed_toolkit)/lib64/libcublas.so.13" ] || pip_install "${library_wheels[@]}"
    link_wheels
    match_toolkit_to_driver
    fetch_driver_library
    # For programs that were built by a toolkit older than the driver.
    conda_install cuda12 cuda-nvcc-impl 'cuda-version ==12.9'
}

setup_frameworks() {
    setup_demo
    apt_install python3-dev # Triton compiles a Python module for each kernel's launcher
    venv_install frameworks requirements-frameworks.txt -r requirements-frameworks.txt
    # It uses PyTorch's copies of cuBLAS and of the runtime.
    conda_install llama.cpp --no-deps 'llama.cpp ==7700 cuda130*'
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

setup_wheel() {
    setup_build
    # shellcheck disable=SC2046
    pip_install $(grep -E 'auditwheel|hatchling|patchelf' requirements.txt)
}

for what in "$@"; do
    "setup_$what"
done
