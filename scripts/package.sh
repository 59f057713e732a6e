#!/usr/bin/env bash
# package.sh VERSION COMPILER BUILD: makes build/cubinshim_VERSION_ARCH.deb.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

version=$1 triplet=$("$2" -dumpmachine)
arch=$(dpkg-architecture -t "$triplet" -q DEB_HOST_ARCH 2>/dev/null)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
chmod 755 "$tree"

make -s -j"$(nproc)" install CC="$2" BUILD="$3" DESTDIR="$tree" PREFIX=/usr LIBDIR="/usr/lib/$triplet"
binaries=("$tree/usr/bin/cubinshim" "$tree/usr/lib/$triplet/"{libcubinshim.so,libcubinsplice.so.0})
"$("$2" -print-prog-name=strip)" --strip-unneeded "${binaries[@]}"
gzip -9n "$tree/usr/share/man/man1/cubinshim.1"
install -D -m 644 -t "$tree/usr/share/doc/cubinshim" README.md CHANGELOG.md docs/*.md
install -m 644 LICENSE "$tree/usr/share/doc/cubinshim/copyright"
scripts/notices.sh "$tree/usr/share/doc/cubinshim/bundled"

glibc=$(readelf -V "${binaries[@]}" | grep -o 'GLIBC_2[0-9.]*' | cut -d_ -f2 | sort -V | tail -n 1)
mkdir "$tree/DEBIAN"
echo "activate-noawait ldconfig" >"$tree/DEBIAN/triggers"
cat >"$tree/DEBIAN/control" <<END
Package: cubinshim
Version: $version
Architecture: $arch
Maintainer: The cubinshim project
Section: devel
Priority: optional
Installed-Size: $(du -sk "$tree/usr" | cut -f1)
Depends: libc6 (>= $glibc), libelf1 | libelf1t64, zlib1g
Description: change the GPU code of a CUDA program without rebuilding it
 A preloaded library that splices kernels into the cubins that a program loads,
 a command to inspect, edit and diagnose them, and a C library for splicing.
END
dpkg-deb --root-owner-group -Zxz --build "$tree" "build/cubinshim_${version}_$arch.deb"
