# shellcheck shell=bash
# What the shell tests share: a scratch folder with the demo in it, and running cases by name.
set -u
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work" || exit 1
export XDG_STATE_HOME=$work/state
cp "$QS_SOURCE/data/demo.h5" model.h5
cp "$QS_SOURCE/data/demo-samples.h5" data.h5
cp "$QS_SOURCE/data/demo-test.h5" test.h5

# fails STATUS MESSAGE COMMAND...
fails() {
    local status=$1 message=$2
    shift 2
    "$@" >out 2>err
    [[ $? == "$status" ]] && grep -F -- "$message" err || ! cat err
}

# run_cases FUNCTION...: prints a TAP line for each.
run_cases() {
    local name output status=0
    for name; do
        if output=$("$name" 2>&1); then
            echo "ok $name"
        else
            echo "not ok $name"
            tail -n 8 <<<"$output" | sed 's/^/# /'
            status=1
        fi
    done
    return "$status"
}
