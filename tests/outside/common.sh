# shellcheck shell=bash
# Shared by the suites that run other people's prebuilt programs. Needs $mica and $scratch.

# on_mica BTL RANKS PROGRAM...: runs a job, with its output in $scratch/out and $scratch/err.
# MPICH's library would run under `mica run` too, but only Mica's reports which component it used.
on_mica() {
    local btl=$1 ranks=$2
    shift 2
    if ! timeout 1200 "$mica" run -n "$ranks" --mca btl "$btl" --report "$@" >"$scratch/out" 2>"$scratch/err"; then
        tail -n 100 "$scratch/out" "$scratch/err"
        return 1
    fi
    ((ranks > 1)) || btl=self
    if ! grep -E "^ +all +all +$btl +[1-9]" "$scratch/err"; then
        echo "no message went through Mica's $btl" >&2
        return 1
    fi
}

# need_peers: installs the yardstick's MPI libraries, and sets $PEERS to their folder.
need_peers() {
    PEERS=$(bench/yardstick/install-peers | tail -n 1)
    export PEERS
}

# need_python PACKAGE...: installs these into a new environment, $scratch/python.
need_python() {
    need_packages python3-venv
    python3 -m venv "$scratch/python"
    "$scratch/python/bin/pip" -q install --disable-pip-version-check "$@"
}
