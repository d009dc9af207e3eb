#!/bin/bash
# The command line, policies and scripts, run on the demo as a user would run them.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/support/cases.sh
source "$QS_SOURCE/tests/support/cases.sh"
qs=$QS_BINARY
scripts=$QS_SOURCE/scripts
few=(--samples 32 --iterations 20)

quantize() {
    "$qs" quantize model.h5 data.h5 "${few[@]}" "$@"
}

identical() {
    "$qs" diff "$1" "$2" | grep '^identical'
}

policy_fails() {
    printf '%s\n' "$2" >bad.lua
    fails 1 "$1" quantize --policy bad.lua
}

wrong_usage_is_status_2() {
    fails 2 "did you mean '--weights'" quantize --wieghts 4 &&
        fails 2 "2 to 8" quantize --weights 11 &&
        fails 2 "did you mean 'quantize'" "$qs" quantise &&
        fails 2 "usage:" "$qs" export model.h5 &&
        fails 2 "--max-size" quantize --max-size big &&
        "$qs" --help | grep -- --calibrator && "$qs" --version | grep '^quantscope '
}

outputs_never_replace_inputs() {
    ln -s data.h5 link.h5
    fails 1 "one of the inputs" quantize -o model.h5 &&
        fails 1 "one of the inputs" quantize --json link.h5 &&
        fails 1 "one of the inputs" "$qs" infer model.h5 data.h5 -o data.h5 &&
        fails 1 "two outputs" quantize -o x --export x &&
        fails 1 "No such file" quantize -o missing/x.h5 &&
        cmp model.h5 "$QS_SOURCE/data/demo.h5" && cmp data.h5 "$QS_SOURCE/data/demo-samples.h5"
}

quantize_and_run_give_the_same_codes() {
    cat >same.lua <<'LUA'
local s = require("quantscope").open("model.h5", "data.h5", { samples = 32, iterations = 20 })
s:policy(dofile(arg[1]))
s:quantize()
s:save("run.h5")
LUA
    for policy in "$scripts"/policies/*.lua; do
        quantize --policy "$policy" -o cli.h5 && "$qs" run same.lua "$policy" &&
            identical cli.h5 run.h5 || return
    done
    quantize --weights 3 -o other.h5 && "$qs" diff cli.h5 other.h5 | grep 'weight_bits . -> 3'
}

history_and_plan_replay() {
    cat >edit.lua <<'LUA'
local s = require("quantscope").open("model.h5", "data.h5", { samples = 32, iterations = 20 })
s:option("weights", 5)
s:policy { { name = "stem", weight_bits = 8 }, { op = "Conv", weight_bits = 4 } }
assert(s:layer(1).weight_bits == 8 and s:layer(2).weight_bits == 4 and s:layer(19).weight_bits == 5)
s:quantize()
s:fewer_bits { 1, "block8.*" }
assert(s:layer(1).origins.weight_bits == "edit" and not s:layer(1).fitted)
s:skip("head")
s:threshold(5, 2.5)
s:undo()
s:undo()
s:redo()
assert(s:layer("head").weight_bits == "float" and s:layer(5).settings.threshold == "auto")
assert(s:codes("head") == nil and #s:codes("stem") > 0)
assert(not pcall(s.set, s, 1, { weight_bits = 99 }) and s:layer(1).weight_bits == 7)
s:save("edited.h5")
s:write_script("replay.lua")
s:write_policy("plan.lua")
LUA
    "$qs" run edit.lua && "$qs" run replay.lua replayed.h5 && identical edited.h5 replayed.h5 &&
        quantize --policy plan.lua -o planned.h5 && identical edited.h5 planned.h5
}

snapshots_outlive_their_data() {
    cp data.h5 own.h5
    "$qs" quantize model.h5 own.h5 "${few[@]}" -o kept.h5 >first &&
        cp test.h5 own.h5 &&
        "$qs" quantize kept.h5 -o kept.h5 >second 2>err && cmp first second &&
        grep "has changed" err && fails 1 "has changed" "$qs" quantize kept.h5 --weights 4 &&
        rm own.h5 && "$qs" info kept.h5 | grep "output SQNR" &&
        "$qs" export kept.h5 -o kept.onnx && "$qs" infer kept.h5 test.h5 | grep -E 'top-1 (8|9)'
}

bad_policies_are_named() {
    policy_fails "did you mean 'weight_bits'" 'return function() return { weigth_bits = 4 } end' &&
        grep "bad.lua: layer 'stem'" err &&
        policy_fails "bad.lua:2:" 'return function(' &&
        policy_fails "has no 'os'" 'os.remove("model.h5")' &&
        policy_fails "must return a function" 'x = 1' &&
        policy_fails "memory limit" 'local t = {} for i = 1, 1e9 do t[i] = ("x"):rep(1e6) end' &&
        policy_fails "time limit" \
            'return function() while true do pcall(string.find, ("a"):rep(9999), ".-.-.-.-b") end end' &&
        echo 'return { { name = "nothing*", skip = true } }' >none.lua &&
        fails 0 "matches no layer" quantize --policy none.lua
}

policies_as_editors_save_them() {
    local text=$'-- caf\xc3\xa9\r\nreturn { { weight_bits = 3 } }\r\n'
    printf '\xef\xbb\xbf%s' "$text" >bom.lua
    printf '%s' "$text" | iconv -f UTF-8 -t UTF-16 >wide.lua
    printf '%s' "$text" | iconv -f UTF-8 -t LATIN1 >latin.lua
    for policy in bom.lua wide.lua latin.lua; do
        quantize --policy "$policy" -o saved.h5 | grep "weights 3" || return
    done
}

examples_run() {
    "$qs" run "${few[@]}" "$scripts/examples/sweep.lua" model.h5 data.h5 w | grep '^3' &&
        [[ -s w4.h5 ]] &&
        "$qs" run "${few[@]}" "$scripts/examples/calibrators.lua" model.h5 data.h5 | grep '^kl' &&
        "$qs" run "${few[@]}" "$scripts/examples/repair.lua" model.h5 data.h5 >repaired.lua &&
        quantize --policy repaired.lua --metric "$scripts/examples/likelihood.lua" |
        grep -E 'your metric 0\.[5-9]'
}

reports_are_written() {
    quantize --weights 4 --report r.html --json r.json --thresholds t.json --csv - >r.csv &&
        [[ $(wc -l <r.csv) == 20 ]] && grep '"output_threshold"' r.json &&
        grep '"sensitivity"' r.json && grep '"zero_points"' t.json &&
        grep -c '<svg' r.html && ! grep -E '<script|https?:' r.html
}

goals_are_met_or_refused() {
    quantize --max-size 12kB --json - | grep '"met": true' &&
        fails 1 "the nearest has" quantize --max-size 100 -o unmet.h5 && [[ ! -e unmet.h5 ]]
}

failed_writes_harm_nothing() {
    quantize -o old.h5 && cp old.h5 before.h5 &&
        (ulimit -f 20 && fails 1 "old.h5" quantize --weights 4 -o old.h5) && cmp old.h5 before.h5 &&
        fails 1 "/dev/full" quantize --json /dev/full &&
        ! quantize -o still.h5 >/dev/full && [[ -s still.h5 ]]
}

a_closed_pipe_loses_nothing() {
    local pipe
    exec {pipe}> >(true)
    wait $!
    ! quantize -o piped.h5 2>err 1>&"$pipe" && grep "Broken pipe" err && "$qs" info piped.h5
}

a_read_only_folder_is_refused_before_the_work() {
    local as_anyone=()
    ((EUID)) || as_anyone=(setpriv --bounding-set=-dac_override --inh-caps=-dac_override)
    mkdir -m 555 locked
    fails 1 "locked/x.h5" "${as_anyone[@]}" "$qs" quantize model.h5 data.h5 -o locked/x.h5 &&
        grep "Permission denied" err && [[ ! -s out ]]
}

a_decimal_comma_changes_nothing() {
    cat >numbers.lua <<'LUA'
os.setlocale("")
local s = require("quantscope").open("model.h5", "data.h5", { samples = 32, scale = "0.99" })
s:threshold(5, 2.5)
s:save(arg[1] .. ".h5")
s:write_policy(arg[1] .. ".lua")
s:report(arg[1] .. ".csv", "csv")
LUA
    local name
    # The C library's newlocale never frees its copy of LOCPATH.
    echo 'leak:__argz_add_sep' >locpath.supp
    local -x LSAN_OPTIONS=suppressions=$PWD/locpath.supp:print_suppressions=0
    localedef -i de_DE -f ISO-8859-1 ./de_DE && export LOCPATH=$PWD &&
        [[ $(LC_ALL=de_DE locale decimal_point) == , ]] || return
    for name in C de_DE; do
        LC_ALL=$name "$qs" run numbers.lua "$name" &&
            LC_ALL=$name quantize --percentile 99.5 --policy "$name.lua" >"$name.txt" || return
    done
    identical C.h5 de_DE.h5 && cmp C.lua de_DE.lua && cmp C.csv de_DE.csv && cmp C.txt de_DE.txt
}

losing_training_is_said() {
    "$qs" train model.h5 data.h5 --samples 128 --weights 3 --rounding nearest --steps 20 -o trained.h5 &&
        fails 0 "without their training" "$qs" quantize trained.h5 --weights 4
}

wrong_preprocessing_is_always_named() {
    quantize --scale 1/255 2>&1 >/dev/null | grep -i 'batch norm' && [[ -z $(quantize -q 2>&1 >/dev/null) ]]
}

calibration_memory_does_not_grow_with_the_samples() {
    cat >peak.lua <<'LUA'
local options = { samples = tonumber(arg[1]), rounding = "nearest", threads = 1 }
require("quantscope").open("model.h5", "data.h5", options):quantize()
print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))
LUA
    local small large
    export ASAN_OPTIONS=${ASAN_OPTIONS:-}:quarantine_size_mb=0
    small=$("$qs" run peak.lua 50) && large=$("$qs" run peak.lua 1000) && echo "$small $large kB" &&
        ((large < small + small / 10))
}

signals_stop_a_script() {
    cat >endless.lua <<'LUA'
io.open("started", "w"):close()
while true do pcall(function() while true do end end) end
LUA
    for signal in INT TERM; do
        rm -f started
        "$qs" run endless.lua &
        until [[ -e started ]] || ! kill -0 $!; do sleep 0.05; done
        kill -s "$signal" $!
        wait $!
        [[ $? == $((128 + $(kill -l "$signal"))) ]] || return
    done
}

# The hashes and the SQNR are those that the release of format version 1 reported.
version_1_training_opens_and_resumes() {
    cp "$QS_SOURCE"/tests/io/fixtures/{trained-v1,checkpoint-v1,samples}.h5 .
    "$qs" quantize trained-v1.h5 samples.h5 --json report.json -o again.h5 | grep 'SQNR 28.77 dB' &&
        [[ $(grep -cE '193df4efdb6de7f9|776ba2624fb9e0ad|32c7c35cade36c76|"trained": true' report.json) == 6 ]] &&
        identical trained-v1.h5 again.h5 && h5dump -a version again.h5 | grep '(0): 2' &&
        "$qs" train checkpoint-v1.h5 samples.h5 -o resumed.h5 | grep 'trained 8 of 8 steps' &&
        identical trained-v1.h5 resumed.h5
}

rules_can_name_tensors() {
    echo 'return { { tensor = "image", activation_bits = 4 }, { tensor = "nothing*", skip = true } }' >rules.lua
    quantize --policy rules.lua -o first.h5 --write-policy written.lua 2>err | grep -E '^ *1 +stem +.* 8 +4 ' &&
        grep "'nothing\*' matches no tensor" err && quantize --policy written.lua -o second.h5 &&
        identical first.h5 second.h5 &&
        policy_fails "either tensors or layers" 'return { tensor = "image", op = "Conv" }' &&
        policy_fails "tensor 'image'" 'return { tensor = "image", bits = 4 }'
}

undo_brings_back_the_earlier_codes() {
    cat >undo.lua <<'LUA'
local s = require("quantscope").open("model.h5", "data.h5", { samples = 64, weight_bits = 3 })
s:train { steps = 20 }
s:save("before.h5")
s:set(1, { weight_bits = 4 })
s:quantize()
s:undo()
s:save("after.h5")
LUA
    "$qs" run undo.lua && identical before.h5 after.h5
}

run_cases version_1_training_opens_and_resumes rules_can_name_tensors \
    undo_brings_back_the_earlier_codes wrong_usage_is_status_2 outputs_never_replace_inputs \
    quantize_and_run_give_the_same_codes history_and_plan_replay snapshots_outlive_their_data \
    bad_policies_are_named policies_as_editors_save_them examples_run reports_are_written \
    goals_are_met_or_refused failed_writes_harm_nothing signals_stop_a_script \
    a_closed_pipe_loses_nothing a_read_only_folder_is_refused_before_the_work \
    a_decimal_comma_changes_nothing losing_training_is_said wrong_preprocessing_is_always_named \
    calibration_memory_does_not_grow_with_the_samples
