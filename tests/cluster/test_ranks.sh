#!/bin/bash
# One, two and three MPI ranks on this machine must do what one process does.
# shellcheck disable=SC2317 # the cases are called by name
# shellcheck source=tests/support/cases.sh
source "$QS_SOURCE/tests/support/cases.sh"
qs=$QS_BINARY
if ! command -v mpirun >/dev/null || ! ldd "$qs" | grep -q libmpi; then
    exit 77
fi
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
# Shared memory only: nothing here needs a network.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
# Open MPI does not free what it allocates.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0

ranks() {
    timeout 200 mpirun -n "$1" "$qs" "${@:2}" </dev/null
}

# Reads the reports 1.lua to 3.lua that scripts have left, and checks them with a Lua condition.
compare() {
    cat >compare.lua <<LUA
local one = dofile("1.lua")
for count = 2, 3 do
  local many = dofile(count .. ".lua")
  assert($1, count .. " ranks differ: " .. require("quantscope").json { one, many })
end
LUA
    "$qs" run compare.lua
}

# 301 samples divide by nothing, and per-tensor scales give fewer of them than there are ranks.
ranks_agree_on_thresholds_and_quality() {
    cat >fit.lua <<'LUA'
local qs = require "quantscope"
local s = qs.open("model.h5", "data.h5", { samples = 301, weights = 4, iterations = 20, threads = 1 })
s:set("stem", { granularity = "tensor", calibrator = "kl" })
s:set("head", { rounding = "gptq", effort = "high" })
local thresholds, noise = {}, 0
local sqnr = s:metrics().sqnr_db
for i, layer in ipairs(s:layers()) do
  thresholds[i] = ("%a"):format(assert(layer.input.threshold))
  noise = noise + layer.sqnr_db
end
print(("return { thresholds = %q, sqnr = %f, layers = %f }"):format(
  table.concat(thresholds, " "), sqnr, noise / #thresholds))
s:save("fit.h5")
LUA
    for count in 1 2 3; do
        ranks "$count" run fit.lua >"$count.lua" || return
    done
    compare 'one.thresholds == many.thresholds and math.abs(one.sqnr - many.sqnr) < 0.3 and
        math.abs(one.layers - many.layers) < 0.1' && "$qs" infer fit.h5 test.h5 | grep 'top-1 9'
}

# With 16-bit codes a difference in the order of a sum cannot grow into another code.
ranks_agree_on_training_losses() {
    "$qs" quantize model.h5 data.h5 --samples 101 --weights 4 --activations 16 --rounding nearest \
        -o start.h5 || return
    cat >train.lua <<'LUA'
local s = require("quantscope").open("start.h5", nil, { threads = 1 })
local curve = s:train({ steps = 3, batch = 7 }).curve
print(("return { loss = %a }"):format(curve[#curve].loss))
LUA
    for count in 1 2 3; do
        ranks "$count" run train.lua >"$count.lua" || return
    done
    compare 'one.loss > 0 and math.abs(many.loss / one.loss - 1) < 1e-3'
}

an_error_on_one_rank_ends_all() {
    mkdir zero one
    cp model.h5 data.h5 zero/
    cp model.h5 one/
    fails 1 "rank 1: data.h5" timeout 100 mpirun -n 1 --wdir zero "$qs" quantize model.h5 data.h5 : \
        -n 1 --wdir one "$qs" quantize model.h5 data.h5
}

a_killed_rank_ends_the_job_and_leaves_the_snapshot() {
    cat >killed.lua <<'LUA'
local qs = require "quantscope"
local s = qs.open("model.h5", "data.h5", { samples = 64, rounding = "nearest", threads = 1 })
s:quantize()
s:save("kept.h5")
s:option("rounding", "adaround")
if qs.rank == 1 then os.execute("kill -9 $PPID") end
s:quantize()
s:save("kept.h5")
LUA
    ranks 2 run killed.lua
    [[ $? == 137 ]] && "$qs" quantize kept.h5 | grep nearest
}

run_cases ranks_agree_on_thresholds_and_quality ranks_agree_on_training_losses \
    an_error_on_one_rank_ends_all \
    a_killed_rank_ends_the_job_and_leaves_the_snapshot
