# Sourced by the scripts in this directory.

step() {
    echo "==> [${SECONDS}s] $*" >&2
    "$@"
}

unset UPDATE_DOCS # It would rewrite stale pages, where a test should fail.
