# shellcheck shell=bash
# For scripts/test: runs its steps, in the foreground and beside it, and reports on them.

# start_steps FOLDER: results are kept in a file there, since a background job cannot set variables.
start_steps() {
    readonly results=$1/results printed=$1/printed
    : >"$results"
    : >"$printed"
    background=
}

# step NAME WHY_NOT COMMAND...: runs the command, unless there is a reason why it cannot run.
step() {
    local name=$1 why_not=$2 start=$SECONDS outcome=passed
    shift 2
    printf '\n== %s\n' "$name"
    if [[ -n $why_not ]]; then
        outcome=SKIPPED
    elif ! "$@"; then
        outcome=FAILED
    fi
    printf '%-28s %5d s  %s%s\n' "$name" $((SECONDS - start)) "$outcome" "${why_not:+: $why_not}" |
        tee -a "$results" | sed 's/^/-- /'
}

# recorded COMMAND...: keeps what a test runner prints, so that the report can name what failed.
# Unlike a pipeline, it does not wait for a process that a failed test has left behind.
recorded() {
    "$@" > >(tee -a "$printed")
}

# The lines in which pytest and Rust's harness name a failure.
failed_tests() {
    grep -aE '^(FAILED|ERROR) tests/|^test .* FAILED$' "$printed" | cut -c -200 | head -n 20 || true
}

has_passed() {
    grep -qE "^$1 +[0-9]+ s  passed$" "$results"
}

# in_background COMMAND...: one at a time. Job control gives it a process group of its own, which
# lets us end all of it, and keeps its programs from inheriting an ignored SIGINT.
in_background() {
    set -m
    "$@" </dev/null &
    background=$!
    set +m
}

await_background() {
    wait "$background" || step "background steps" "" false
    background=
}

stop_background() {
    [[ -n $background ]] || return 0
    kill -- "-$background" 2>/dev/null || true
    wait "$background" || true
}

# Prints the table, and last what failed, since a CI service may show only the end of a log.
# Its status is that of the whole run.
report() {
    printf '\n== results\n'
    cat "$results"
    printf '%-28s %5d s\n\n' "in all (steps overlap)" "$SECONDS"
    if grep -q ' s  FAILED$' "$results"; then
        echo "FAILED: see above for the output of each step that failed."
        failed_tests
        return 1
    elif [[ ${CI:-} == true ]] && grep -q ' s  SKIPPED: ' "$results"; then
        echo "FAILED because nothing may be skipped under CI=true."
        return 1
    fi
    echo "Everything that ran passed."
}
