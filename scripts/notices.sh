#!/usr/bin/env bash
# notices.sh DIRECTORY [SHARED-LIBRARY...]: writes the licences of others' code in our binaries, and where its source is.
# The shared libraries are those of this machine that go along as copies. Everything comes from dpkg's records.
set -euo pipefail

directory=$1
linked_in=(libzstd-dev liblz4-dev libyaml-dev libjson-c-dev libxxhash-dev libiberty-dev uthash-dev)
system=$(sed -n 's/^PRETTY_NAME="\(.*\)"/\1/p' /etc/os-release)
# libiberty's notice names this licence, but not its file.
install -D -m 644 -t "$directory" /usr/share/common-licenses/LGPL-2.1

# Copies a package's notice with the licence texts that it refers to, and prints its line of the list.
pass_on() {
    local notice=/usr/share/doc/${1%:*}/copyright source version
    # shellcheck disable=SC2016
    read -r source version < <(dpkg-query -W -f '${source:Package} ${source:Version}\n' "$1")
    install -m 644 "$notice" "$directory/$source.txt"
    sed -n 's|.*\(/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]\).*|\1|p' "$notice" | sort -u |
        xargs -r install -m 644 -t "$directory"
    echo "    $source=$version"
}

{
    echo "cubinshim is under the MIT licence. It comes with the libraries below, each under the terms in the file of its"
    echo "name here. They are the builds of $system, where"
    echo "\`apt-get source NAME=VERSION\` fetches the exact source of each."
    echo
    echo "Linked in statically:"
    for package in "${linked_in[@]}"; do
        pass_on "$package"
    done
    echo
    echo "libiberty, which only the command holds, is under the LGPL. Its home is https://gcc.gnu.org/. To use another"
    echo "version of it, build cubinshim from its source against that one."
    if [ $# -gt 1 ]; then
        echo
        echo "Copied as shared libraries into libexec/cubinshim, changed only in their names and their search path:"
        for library in "${@:2}"; do
            pass_on "$(dpkg-query -S "*/$(basename "$(dirname "$library")")/$(basename "$library")" | sed -n '1s/: .*//p')"
        done
        echo
        echo "libelf, from elfutils, is under the LGPL, version 3 or later, or at your choice the GPL, version 2 or later."
        echo "Its source is also at https://sourceware.org/elfutils/ftp/. To use another build of it, copy that over"
        echo "libelf-cubinshim.so.1."
    fi
} >"$directory/README"
