# shellcheck shell=bash
# Sourced by every CI script. Stops at the first failure, and moves to the top of the repository.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
repository=$PWD
target=${CARGO_TARGET_DIR:-$repository/target}

# step TITLE: a heading in the log.
step() { printf '\n== %s (%d s)\n' "$*" "$SECONDS"; }

# need_packages NAME...: installs those of these Debian packages that are missing.
need_packages() {
    local name missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qqy -o DPkg::Lock::Timeout=300)
    for name; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" update || true # an unrelated source may be down
    "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
}

# need_mica: sets $mica to the program that $MICA names, or else builds one for release.
need_mica() {
    [[ -n ${MICA:-} ]] || cargo build --release --locked
    # shellcheck disable=SC2034 # for the caller
    mica=$(realpath "${MICA:-$target/release/mica}")
}

# need_scratch: sets $scratch to a folder outside the repository, removed when the script ends.
need_scratch() {
    scratch=$(mktemp -d)
    trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
}

# share_builds: later cargo commands keep what they compile in the repository's target folder, where
# most dependencies are already. Only the finished programs go to a crate's own `target`.
share_builds() {
    export CARGO_BUILD_BUILD_DIR=$target CARGO_PROFILE_DEV_DEBUG=false
    unset CARGO_TARGET_DIR
}

# as_new_user BIN SCRIPT: runs SCRIPT with $scratch/home for a home, BIN before the system's programs,
# and no other variable. The repository, its builds and cargo's copies of it are hidden.
as_new_user() {
    mkdir -p "$scratch/home"
    # shellcheck disable=SC2016 # the inner shell expands them
    env -i "HOME=$scratch/home" "PATH=$1:/usr/bin:/bin" unshare --map-root-user --mount \
        bash -eo pipefail -c 'for folder; do [[ ! -d $folder ]] || mount -t tmpfs none "$folder"; done; eval "$0"' \
        "$2" "$repository" "$target" "${CARGO_HOME:-$HOME/.cargo}"
}
