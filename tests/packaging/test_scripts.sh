#!/usr/bin/env bash
# What configure and the scripts must turn away.
# shellcheck source=tests/support/cases.sh
source "$QS_SOURCE/tests/support/cases.sh"

mkdir -p project/scripts
cp -r "$QS_SOURCE"/scripts/{lib,run} project/scripts
chmod -R u+w project

# compiler GNUC CLANG_MAJOR: one that gives those versions.
compiler() {
    echo "$QS_CC -U__GNUC__ -D__GNUC__=$1 -U__clang_major__ -D__clang_major__=$2"
}

old_compilers_are_turned_away() {
    local message='quantscope needs GCC 16 or clang 22'
    CC=$(compiler 15 0) fails 1 "$message" project/scripts/run &&
        CC=$(compiler 4 21) fails 1 "$message" project/scripts/run &&
        CC=absent fails 1 "'absent' is not installed" project/scripts/run
}

# in_scripts COMMAND: runs it after the scripts' set-up.
in_scripts() {
    env -u QS_SHARED bash -c "source project/scripts/lib/setup.sh; $1"
}

only_the_test_material_is_taken_for_it() {
    mkdir -p shared/{models/onnx,data}
    [[ -z $(in_scripts 'printenv QS_SHARED') ]] &&
        touch shared/models/onnx/cifar10-resnet20.onnx shared/data/cifar10-calib.h5 &&
        [[ $(in_scripts 'printenv QS_SHARED') -ef shared ]]
}

# totals CI RESULT LOG: of a program with that result and output.
totals() {
    echo ":global-test-result: $2" >program.trs
    printf '%b\n' "$3" >program.log
    CI=$1 awk -f project/scripts/lib/count_tests.awk <<<program.trs
}

a_skip_fails_in_ci_only() {
    local cmocka='[ RUN      ] a\n[  SKIPPED ] a'
    totals true PASS 'ok a' && totals '' PASS "$cmocka" && totals '' SKIP '' &&
        ! totals true PASS "$cmocka" && ! totals true PASS 'ok a # SKIP' && ! totals true SKIP ''
}

run_cases old_compilers_are_turned_away only_the_test_material_is_taken_for_it \
    a_skip_fails_in_ci_only
