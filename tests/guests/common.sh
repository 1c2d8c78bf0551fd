# shellcheck shell=bash
# Sourced by the scripts that run inside the guests of tests/lab. They need $MICA, $PEERS, and the
# programs `exchange` and `fabric` in the current directory.
set -euo pipefail
guests=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

# expect TITLE PATTERN... -- COMMAND...: the command must succeed, and print each pattern.
expect() {
    local patterns=() pattern
    printf '%s (%d s)\n' "$1" "$SECONDS"
    while shift && [[ $1 != -- ]]; do patterns+=("$1"); done
    shift
    "$@" >/tmp/output 2>&1 || { tail -n 40 /tmp/output; return 1; }
    for pattern in "${patterns[@]}"; do
        grep -m 1 -E "$pattern" /tmp/output || { tail -n 40 /tmp/output; echo "missing: $pattern"; return 1; }
    done
}

# fails COMMAND...
fails() { ! "$@"; }

# The second guest only serves the first one's launcher, until that guest's script ends.
join_guests() {
    if ((LAB_NODE == 1)); then
        # This nc ignores SIGCHLD, and a launcher that inherits that never sees its ranks end.
        busybox nc -ll -p 7000 -e /usr/bin/env --default-signal bash &
        until [[ -e /tmp/ended ]]; do sleep 0.5; done
        exit
    fi
    until "$guests/remote-shell" -x node1 true 2>/dev/null; do sleep 0.5; done
    trap '"$guests/remote-shell" -x node1 touch /tmp/ended' EXIT
}

# across RANKS_PER_GUEST [NAME=VALUE...] PROGRAM...: a job in both guests, under MPICH's launcher.
across() {
    local ranks=$1
    shift
    "$PEERS/mpich/bin/mpiexec.hydra" -launcher ssh -launcher-exec "$guests/remote-shell" -iface lab0 \
        -hosts "node0:$ranks,node1:$ranks" -n $((2 * ranks)) env MICA_MCA_btl_base_verbose=30 "$@"
}
