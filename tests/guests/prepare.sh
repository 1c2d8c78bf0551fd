# shellcheck shell=bash disable=SC2154
# Sourced by the suites for guests, after .ci/common.sh: builds what common.sh here needs.
. tests/outside/common.sh
need_mica
need_scratch
need_peers
export MICA=$mica LAB_TIMEOUT=${LAB_TIMEOUT:-1200}
for program in exchange fabric; do
    "$mica" cc -O2 "tests/programs/$program.c" -o "$scratch/$program"
done
# The guests have a /tmp of their own, but keep the current directory.
cd "$scratch" || exit
