# The shell in which the manual's commands run. It has no programs but those that this file names.
set -euo pipefail

for program in cat cp grep head ls mkdir mv rm sort tail tee wc; do
    eval "$program() { command -p $program \"\$@\"; }"
done
PATH=/nonexistent

# These are not run. Only the project's files that they name are checked.
docker() { not_run "$@"; }              # needs a container engine
kubectl() { not_run "$@"; }             # needs a cluster
tests/peers/install() { not_run "$@"; } # .ci/run runs it
cargo() {
    case $1 in
    run) while [ "$1" != -- ]; do shift; done && shift && evalcol "$@" ;;
    bench) grep -q "^name = \"$3\"" "$PROJECT/Cargo.toml" || fail "no benchmark is named $3" ;;&
    bench | build | install | test) not_run "$@" ;; # each takes minutes
    *) fail "cargo $1 is neither run nor listed" ;;
    esac
}

not_run() {
    for word; do
        case $word in
        -) cat >/dev/null ;;
        benches/* | config/* | docker/* | examples/*) [ -e "$PROJECT/$word" ] || fail "no $word" ;;
        esac
    done
}

fail() {
    echo "$*" >&2
    exit 1
}

target/release/evalcol() { evalcol "$@"; }

evalcol() {
    [ "$*" != run ] || set -- run --config "$HOME/config/default.yaml"
    supply_inputs "$@"
    case $1 in
    run) serve "$@" ;;
    demo) [[ $* != *--send* ]] && serve "$@" || fail "the demo failed, or sends elsewhere" ;;
    # Sample traces may miss an objective, or be too few to tell.
    eval | compare) "$EVALCOL" "$@" || [[ $? = [13] ]] ;;
    alerts | completions | components | explain | help | inspect | schema | validate | -*)
        "$EVALCOL" "$@"
        ;;
    # `health`, for one, would ask whatever has its default port.
    *) fail "evalcol $1 is not listed as safe to run" ;;
    esac
}

# Makes a sample for each input that is the reader's own.
supply_inputs() {
    local word previous= samples=$HOME/samples
    for word; do
        case $previous:$word in
        --scores:* | --report:* | *:benches/* | *:config/* | *:docker/* | *:examples/* | *:tests/*) ;;
        -c:* | --config:*) [[ $word = */* && -e $word ]] || cp "$samples/config.yaml" "$word" ;;
        *.jsonl | *.json | *.pb | *.zst | *.gz)
            if [ -e "$word" ]; then
                :
            elif [ "$1" = compare ]; then
                "$EVALCOL" eval -c "$samples/checks.yaml" "$samples/traces.jsonl" --scores "$word" >&2
            else
                cp "$samples/traces.jsonl" "$word"
            fi
            ;;
        esac
        if [[ $previous = @(-c|--config) ]] && ! is_on_loopback "$word"; then
            fail "$word is neither a config of the project nor a yaml block"
        fi
        previous=$word
    done
}

is_on_loopback() { grep -qs '^# on loopback' "$1"; }

# Runs until it is ready, and then stops it.
serve() {
    local line log id
    # The id is written before evalcol can write anything.
    exec {log}< <((echo "$BASHPID" && exec "$EVALCOL" "$@" 2>&1 >/dev/null) && echo "exited well")
    read -r -u "$log" id
    while read -r -t 90 -u "$log" line; do
        echo "$line" >&2
        case $line in
        *"INFO ready") kill "$id" ;;
        "exited well") return ;;
        esac
    done
    [ ! -e "/proc/$id" ] || kill -KILL "$id"
    return 1
}
