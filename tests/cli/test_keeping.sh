#!/bin/bash
# Work is neither lost, nor taken for that on other inputs, nor written down as another plan.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/support/cases.sh
source "$QS_SOURCE/tests/support/cases.sh"
qs=$QS_BINARY
few=(--samples 16 --rounding nearest --threads 1)
training=(--samples 64 --rounding nearest --threads 1 --weights 3 --steps 12)
opening='local qs = require "quantscope"
local function open(model) return qs.open(model or "model.h5", "data.h5",
  { samples = 16, rounding = "nearest", threads = 1 }) end
local s = open()'

identical() {
    "$qs" diff "$1" "$2" | grep '^identical'
}

# script LUA: runs it with the demo open as s.
script() {
    printf '%s\n' "$opening" "$1" >script.lua && "$qs" run script.lua
}

kept_path() {
    sed -n 's/.*is kept in \(.*\); give.*/\1/p' err
}

figures_follow_the_held_out_data() {
    cp test.h5 eval.h5
    "$qs" quantize model.h5 data.h5 "${few[@]}" --eval eval.h5 --eval-samples 40 -o s.h5 >old &&
        "$qs" import test.h5 --scale 0.5 -o eval.h5 &&
        "$qs" quantize model.h5 data.h5 "${few[@]}" --eval eval.h5 --eval-samples 40 >new &&
        ! cmp old new && "$qs" quantize s.h5 | cmp - new &&
        "$qs" quantize s.h5 --eval eval.h5 | cmp - new
}

work_on_a_replaced_model_is_not_recovered() {
    cp model.h5 own.h5
    fails 1 "is kept in" script 's = open("own.h5") s:skip(1) error("stop")' &&
        "$qs" import "$QS_SOURCE/tests/io/fixtures/trained-v1.h5" -o own.h5 &&
        fails 1 "no earlier run" script 'qs.open("own.h5"):recover()' && cp model.h5 own.h5 &&
        script 's = open("own.h5") s:recover() assert(s:layer(1).settings.skip)'
}

policies_keep_who_decides_a_shared_input() {
    script 'local function origins(e, i) return e:layer(i).origins.activation_bits end
s:options { activation_bits = 7, seed = 5 }
s:policy { { op = "Conv", activation_bits = 6 }, { name = "stem", activation_bits = 7 } }
s:set({ 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14 }, { activation_bits = 4 })
s:quantize() s:save("first.h5") s:write_policy("p.lua") s:write_script("s.lua")
local other = open()
other:policy("p.lua") other:quantize() other:save("second.h5")
for i = 1, #s:layers() do assert(origins(s, i) == origins(other, i), i) end
assert(other:summary().seed == 5)' && identical first.h5 second.h5 &&
        "$qs" run s.lua third.h5 && identical first.h5 third.h5
}

policies_keep_their_target() {
    "$qs" quantize model.h5 data.h5 "${few[@]}" --target tensorrt --write-policy p.lua -o a.h5 &&
        "$qs" quantize model.h5 data.h5 "${few[@]}" --policy p.lua -o b.h5 | grep "for tensorrt" &&
        identical a.h5 b.h5 && fails 0 "made for target tensorrt" \
        "$qs" quantize model.h5 data.h5 "${few[@]}" --policy p.lua --target onnxruntime &&
        grep "for onnxruntime" out
}

a_folder_can_move() {
    mkdir -p before/{in,out} && cp model.h5 data.h5 test.h5 before/in &&
        "$qs" train before/in/{model,data}.h5 "${training[@]}" --eval before/in/test.h5:/image \
            --eval-samples 16 -o before/out/s.h5 --write-script before/out/s.lua &&
        mv before after && "$qs" run after/out/s.lua again.h5 && identical after/out/s.h5 again.h5 &&
        "$qs" quantize after/out/s.h5 --weights 5 | grep "16 held-out"
}

a_late_error_keeps_the_training() {
    echo 'return function() error("late") end' >late.lua
    fails 1 "late" "$qs" train model.h5 data.h5 "${training[@]}" --metric late.lua &&
        "$qs" train "$(kept_path)" | grep "trained 12 of 12"
}

a_restarted_training_goes_on() {
    local train=("$qs" train model.h5 data.h5 "${training[@]}")
    "${train[@]}" -o whole.h5 && "${train[@]}" --checkpoint c.h5 --stop-at 6 && cp c.h5 half.h5 &&
        fails 1 "other settings" "${train[@]}" --checkpoint c.h5 --weights 4 &&
        fails 1 "other samples" "${train[@]}" --checkpoint c.h5 --scale 0.9 && cmp c.h5 half.h5 &&
        fails 0 "going on from step 6" "${train[@]}" --checkpoint c.h5 -o resumed.h5 &&
        identical whole.h5 resumed.h5 && "$qs" quantize half.h5 --write-script half.lua &&
        "$qs" run half.lua replayed.h5 && identical half.h5 replayed.h5
}

a_second_writer_replaces_nothing() {
    fails 1 "another run has written it" script 's:save("both.h5")
local other = qs.open("both.h5")
s:skip(1) s:save()
other:skip(2) other:save()' &&
        script "assert(qs.open('both.h5'):layer(1).settings.skip)
assert(qs.open('$(kept_path)'):layer(2).settings.skip)"
}

other_samples_can_be_undone() {
    script 's:skip(2)
local before = s:metrics().sqnr_db
s:data(nil, { scale = 0.5 })
local after = s:metrics().sqnr_db
s:undo()
assert(before ~= after and s:layer(1).fitted and s:metrics().sqnr_db == before)
s:redo()
assert(s:metrics().sqnr_db == after)
s:undo() s:undo()
assert(s:metrics().sqnr_db == open():metrics().sqnr_db)'
}

an_unread_script_stops_and_keeps_its_work() {
    local line
    for line in 'pcall(print, 1)' 'io.write("1\n")' 'io.stdout:write("1\n")'; do
        script "s:skip(1) while true do $line end" 2>err | head -n 1
        [[ ${PIPESTATUS[0]} == 1 && -s $(kept_path) ]] || return
    done
}

a_foreign_launcher_is_refused() {
    local -x ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 # Open MPI keeps memory to the end
    fails 1 "PMI_SIZE=2" env PMI_SIZE=2 PMI_RANK=1 "$qs" quantize model.h5 data.h5 -o never.h5 &&
        fails 1 "SLURM_STEP_NUM_TASKS=4" env SLURM_STEP_NUM_TASKS=4 "$qs" quantize model.h5 data.h5 &&
        [[ ! -e never.h5 ]]
}

run_cases figures_follow_the_held_out_data work_on_a_replaced_model_is_not_recovered \
    policies_keep_who_decides_a_shared_input policies_keep_their_target a_folder_can_move \
    a_late_error_keeps_the_training a_restarted_training_goes_on a_second_writer_replaces_nothing \
    other_samples_can_be_undone an_unread_script_stops_and_keeps_its_work \
    a_foreign_launcher_is_refused
