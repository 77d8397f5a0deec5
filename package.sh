#!/usr/bin/env bash
# Builds packages that install without a compiler, and lists them in SHA256SUMS.
#
#   ./package.sh [--out DIR] [--binary FILE] [PART...]
#
#   PART            npm, wheel, tar, deb, oci or firmware; all of them by default
#   --out DIR       where they go, in place of dist/
#   --binary FILE   the pqsk for tar, deb and oci, in place of a new release build
#
#   PQSK_EXTENSION=FILE   the Python extension for the wheel, in place of a new release build
#
# It asks rustup for the targets that it needs, and keeps its other tools in target/.
set -euo pipefail
umask 022

all=(npm wheel tar deb oci firmware)
root=$(realpath "$(dirname "$0")")
out=$root/dist binary='' parts=()

fail() { echo "error: $*" >&2; exit 1; }
needs() { command -v "$1" >/dev/null || fail "$1 is missing. $2"; }
usage() { sed -n '2,12s/^# \?//p' "$0"; }

while (($#)); do
    case $1 in
    --out) out=$(realpath -m "${2:?needs a folder}") && shift ;;
    --binary) binary=$(realpath -e "${2:?needs a file}") && shift ;;
    -h | --help) usage && exit ;;
    *) [[ " ${all[*]} " == *" $1 "* ]] || { usage >&2 && exit 2; } && parts+=("$1") ;;
    esac
    shift
done
((${#parts[@]})) || parts=("${all[@]}")

cd "$root"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/package-tools
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

tool() { # tool REQUIREMENT: installs a Python package, and puts its programs on the path
    needs python3 "Install Python 3.11 or later."
    [[ -x $tools/bin/pip ]] || python3 -m venv "$tools" || fail "On Debian, install python3-venv."
    "$tools/bin/pip" install --quiet --disable-pip-version-check "$1"
    PATH=$tools/bin:$PATH
}

# Sets $binary. Cargo does nothing the second time.
needs_binary() {
    [[ -z $binary ]] || return 0
    needs cargo "Install Rust with rustup."
    cargo build --locked --release -p pqsk
    binary=$target/release/pqsk
}

package_npm() {
    needs npm "Install Node.js 20 or later."
    needs cargo "Install Rust with rustup."
    cd relying_party/node
    [[ node_modules/.package-lock.json -nt package.json ]] || npm install --silent --ignore-scripts
    CARGO_TARGET_DIR=$target npm pack --loglevel=warn --pack-destination "$out"
}

package_wheel() {
    tool 'hatchling>=1.27'
    cd test_ceremonies
    hatchling build --target wheel --directory "$out"
}

package_tar() {
    needs_binary
    local name=pqsk-$version-$(uname -m)-linux
    install -Ds "$binary" "$stage/$name/pqsk"
    cp LICENSE "$stage/$name/"
    tar -czf "$out/$name.tar.gz" --owner=0 --group=0 -C "$stage" "$name"
}

package_deb() {
    needs dpkg-shlibdeps "On Debian, install dpkg-dev."
    needs_binary
    local tree=$stage/debian/pqsk architecture=$(dpkg --print-architecture)
    local usr=$tree/usr
    put() { install -Dm644 /dev/stdin "$usr/$1"; }

    install -Ds "$binary" "$usr/bin/pqsk"
    "$binary" manual "$usr/share/man/man1"
    gzip -9n "$usr"/share/man/man1/*
    "$binary" completions bash | put share/bash-completion/completions/pqsk
    "$binary" completions zsh | put share/zsh/vendor-completions/_pqsk
    "$binary" completions fish | put share/fish/vendor_completions.d/pqsk.fish
    put share/doc/pqsk/copyright <LICENSE
    for file in boards/desktop/linux/70-pqsk.rules:udev/rules.d \
        boards/desktop/linux/pqsk-key.service:systemd/user relying_party/linux/pqsk.service:systemd/system; do
        sed '/^# Install as/,+1d; s|%h/.cargo/bin/pqsk|/usr/bin/pqsk|' "${file%:*}" | put "lib/${file#*:}/$(basename "${file%:*}")"
    done
    sed '/<!-- Install as/d' boards/desktop/linux/org.pqsk.key.policy | put share/polkit-1/actions/org.pqsk.key.policy

    cd "$stage"
    mkdir "$tree/DEBIAN"
    touch debian/control # dpkg-shlibdeps runs only beside one.
    depends=$(dpkg-shlibdeps -O "$usr/bin/pqsk")
    cat >"$tree/DEBIAN/control" <<END
Package: pqsk
Version: $version
Architecture: $architecture
Maintainer: The pqsk maintainers
Section: utils
Priority: optional
Installed-Size: $(du -sk "$usr" | cut -f1)
Depends: ${depends#*=}
Recommends: libsecret-tools, polkitd, zenity
Description: post-quantum FIDO2 security key and its relying party
 A software security key that signs with sd-MSS, a tool that manages keys,
 and a WebAuthn server that accepts them beside ordinary passkeys.
END
    dpkg-deb --root-owner-group -Zgzip --build "$tree" "$out"
}

# An OCI image layout in one archive. It holds pqsk and the libraries that it links, and no shell.
package_oci() {
    needs dpkg "The image is made of a Debian machine's own files."
    needs_binary
    local tree=$stage/oci/root layout=$stage/oci/layout user=65532 name=pqsk:$version
    local architecture=$(dpkg --print-architecture) blobs=blobs/sha256
    local tar=(tar --sort=name --mtime=@0 --numeric-owner)
    # blob FILE TYPE: moves a file into the layout, and prints the members of its descriptor
    blob() {
        local digest=$(sha256sum <"$1" | cut -c-64)
        printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %d' "$2" $digest $(stat -c%s "$1")
        install -Dm644 "$1" "$layout/$blobs/$digest"
    }

    install -Ds "$binary" "$tree/usr/bin/pqsk"
    install -Dm644 LICENSE "$tree/usr/share/doc/pqsk/copyright"
    for library in $(ldd "$binary" | grep -o '/[^ ]*'); do install -D "$library" "$tree$library"; done
    for file in /usr/share/doc/{libc6,libgcc-s1}/copyright; do install -Dm644 $file "$tree$file"; done
    install -Dm644 /dev/stdin "$tree/etc/passwd" <<<"pqsk:x:$user:$user::/data:/nonexistent"

    cd "$stage/oci"
    "${tar[@]}" --owner=0 --group=0 -cf layer.tar -C "$tree" .
    mkdir -m700 data
    "${tar[@]}" --owner=$user --group=$user -rf layer.tar ./data
    cat >config.json <<END
{"architecture": "$architecture", "os": "linux",
 "config": {"User": "$user:$user", "WorkingDir": "/data", "Volumes": {"/data": {}}, "ExposedPorts": {"8080/tcp": {}},
            "Env": ["PATH=/usr/bin", "PQSK_LISTEN=0.0.0.0:8080"], "Entrypoint": ["/usr/bin/pqsk"], "Cmd": ["serve"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]}}
END
    gzip -n layer.tar
    cat >manifest.json <<END
{"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
 "config": {$(blob config.json config.v1+json)}, "layers": [{$(blob layer.tar.gz layer.v1.tar+gzip)}]}
END
    cat >"$layout/index.json" <<END
{"schemaVersion": 2, "manifests": [{$(blob manifest.json manifest.v1+json),
 "annotations": {"org.opencontainers.image.ref.name": "$name", "io.containerd.image.name": "$name"}}]}
END
    echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
    # What Docker reads, unless it keeps its images in containerd.
    printf '[{"Config": "%s", "Layers": ["%s"], "RepoTags": ["%s"]}]\n' \
        $(sha256sum config.json layer.tar.gz | sed "s|^|$blobs/|; s| .*||") "$name" >"$layout/manifest.json"
    "${tar[@]}" --owner=0 --group=0 -cf "$out/pqsk-$version-$architecture.oci.tar" -C "$layout" blobs index.json manifest.json oci-layout
}

package_firmware() {
    for board in nrf52840dk nrf52840_dongle nrf52840_mdk; do
        image=$(./deploy.py build --board $board --output "$stage")
        cp "$image" "$out/pqsk-$version-$(basename "$image")"
    done
}

mkdir -p "$out"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
failed=()
for part in "${parts[@]}"; do
    printf '\n== %s\n' "$part"
    # One part's missing tool does not cost the others. A condition would turn off -e inside.
    set +e
    (set -e; "package_$part")
    (($? == 0)) || failed+=("$part")
    set -e
done

cd "$out"
find . -maxdepth 1 -name 'pqsk*' -type f -printf '%P\0' | sort -z | xargs -0r sha256sum >SHA256SUMS
((${#failed[@]} == 0)) || fail "could not build: ${failed[*]}"
