# Totals of `make check`, given the paths of its .trs files, one a line.
# Each cmocka or TAP case counts once; a program that reports no cases counts as one.
# With CI=true a skip is a failure: CI has all that the tests need.

{
    result = "FAIL"
    while ((getline line < $0) > 0)
        if (sub(/^:global-test-result: */, "", line))
            result = line
    close($0)

    output = $0
    sub(/trs$/, "log", output)
    good = bad = left_out = running = 0
    while ((getline line < output) > 0) {
        # cmocka lists failed and skipped cases again at the end, with no RUN before them.
        if (line ~ /^\[ RUN /)
            running = 1
        else if (line ~ /^ok .*# SKIP/ || (running && line ~ /^\[  SKIPPED \]/))
            left_out += ended()
        else if (line ~ /^ok / || (running && line ~ /^\[       OK \]/))
            good += ended()
        else if (line ~ /^not ok / || (running && line ~ /^\[  FAILED  \]/))
            bad += ended()
    }
    close(output)

    if (result != "PASS" && result != "SKIP" && !bad)
        bad = 1
    else if (result == "SKIP" && !left_out)
        left_out = 1
    else if (good + bad + left_out == 0)
        good = 1
    passed += good
    failed += bad
    skipped += left_out
    if (left_out && ENVIRON["CI"] == "true") {
        print "A test may not skip in CI: see " output
        status = 1
    }
}

function ended() {
    running = 0
    return 1
}

END {
    printf "%d passed, %d failed, %d skipped\n", passed, failed, skipped
    exit status
}
