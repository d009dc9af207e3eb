#!/bin/bash
# The manual page, the completion and the Lua annotations say what the program does.
# shellcheck disable=SC2317 # the cases are called by name
set -u
qs=$QS_BINARY
built=$(dirname "$qs")/packaging
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 1
# shellcheck source=packaging/completions/quantscope
source "$QS_SOURCE/packaging/completions/quantscope"

# offers WORD...: what bash offers for the last word, on one line.
offers() {
    COMP_WORDS=("$qs" "$@")
    COMP_CWORD=$#
    _quantscope "$qs" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
}

manual_keeps_every_word_of_the_help() {
    local word
    sed 's/\\-/-/g' "$built/quantscope.1" >manual
    "$qs" --help | sed -n '/^  quantscope/,/^Exit/{/^Exit/d; s/:$//; p}' | tr -s ' ' '\n' | sort -u >words
    grep -qx -- --calibrator words || return
    while read -r word; do
        grep -qF -- "$word" manual || ! echo "missing: $word" || return
    done <words
    ! grep '@[A-Z]*@' manual
}

completion_follows_the_command() {
    touch quantized.h5
    [[ $(offers qu) == 'quantize quantized.h5' ]] &&
        [[ $(offers quantize --no-bi) == --no-bias-correction ]] &&
        [[ $(offers model.onnx --out) == --output ]] &&
        [[ $(offers info --w) == '' ]] &&
        [[ $(offers quantize --calibrator m) == 'mse minmax' ]] &&
        [[ $(offers quantize --rounding = g) == gptq ]] &&
        [[ $(offers --target t) == tensorrt ]]
}

every_named_choice_is_offered_and_accepted() {
    local option choices choice arguments=()
    for option in $("$qs" quantize --help | awk '$2 == "NAME" { print $1 }'); do
        choices=$(offers quantize "$option" '')
        [[ $choices ]] || ! echo "no choices for $option" || return
        for choice in $choices; do
            arguments+=("$option" "$choice")
        done
    done
    ((${#arguments[@]})) && "$qs" quantize "${arguments[@]}" --version
}

annotations_match_the_module() {
    cat >check.lua <<'LUA'
local real, declared = require "quantscope", dofile(arg[1])
local text = io.open(arg[1]):read("a")
for name in pairs(real) do
  assert(declared[name] or text:find("@field " .. name .. " "), name .. " is not annotated")
end
for name in pairs(declared) do assert(real[name], name .. " does not exist") end
local s = real.open(arg[2], arg[3], { samples = 1 })
for name in text:gmatch("function Experiment:([%w_]+)") do assert(s[name]) end
assert(text:find("function Experiment:set(layers, settings)", 1, true))
LUA
    "$qs" run check.lua "$built/quantscope.lua" "$QS_SOURCE"/data/demo{,-samples}.h5
}

status=0
for name in manual_keeps_every_word_of_the_help completion_follows_the_command \
    every_named_choice_is_offered_and_accepted annotations_match_the_module; do
    if output=$("$name" 2>&1); then
        echo "ok $name"
    else
        echo "not ok $name"
        tail -n 8 <<<"$output" | sed 's/^/# /'
        status=1
    fi
done
exit "$status"
