#!/bin/bash
# The commands and Lua examples of the README and the manual, on a few of the demo's samples.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/support/cases.sh
source "$QS_SOURCE/tests/support/cases.sh"
pages=("$QS_SOURCE/README.md" "$QS_SOURCE"/docs/*.md)
few=(--samples 32 --iterations 10)

quantscope() {
    case $1 in
    export) "$QS_BINARY" "$@" ;;
    run) "$QS_BINARY" run "${few[@]}" "${@:2}" ;;
    *) "$QS_BINARY" "$@" "${few[@]}" ;;
    esac
}

commands_run() {
    local name words count=0
    ln -s "$QS_SOURCE/scripts" scripts
    cp model.h5 model.onnx && cp data.h5 samples.h5 && cp data.h5 calib.h5 || return
    echo 'return { { name = "head", skip = true } }' >keep-head.lua
    for name in snapshot fitted w4; do
        quantscope quantize model.h5 data.h5 -o "$name.h5" || return
    done
    while read -ra words; do
        echo "${words[*]}"
        "${words[@]}" >/dev/null || return
        ((++count))
    done < <(grep -hE '^    quantscope (quantize|export|train|run) ' "${pages[@]}" | sed 's/ #.*//')
    ((count > 10))
}

# An example that returns something is a policy. One that opens nothing goes on from an `s`.
lua_examples_run() {
    local example
    awk '/^```/ { name = /lua/ ? "example" ++count ".lua" : ""; next } name { print >name }' \
        "${pages[@]}"
    for example in example*.lua; do
        cat "$example"
        if grep -q '^return' "$example"; then
            quantscope quantize model.h5 data.h5 --policy "$example" >/dev/null || return
            continue
        fi
        grep -q require "$example" ||
            sed -i '1i local s = require("quantscope").open(arg[1], arg[2]); s:quantize()' "$example"
        quantscope run "$example" model.h5 data.h5 test.h5 || return
    done
}

run_cases commands_run lua_examples_run
