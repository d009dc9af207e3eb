#!/usr/bin/env bash
# The workbench in a real terminal: a tmux server of this test's own.
# shellcheck disable=SC2317 # the cases are called by name
set -uo pipefail
: "${QS_BINARY:?}" "${QS_SOURCE:?}"

scratch=$(mktemp -d)
trap 'terminal kill-server 2>/dev/null; rm -rf "$scratch"' EXIT
export LC_ALL=C.UTF-8 QS_BINARY
unset NO_COLOR TMUX
demo="$QS_SOURCE/data/demo.h5 $QS_SOURCE/data/demo-samples.h5 --weights 4 --samples 64 --threads 1"

terminal() {
    tmux -u -S "$scratch/socket" -f /dev/null "$@"
}

screen() {
    terminal capture-pane -p -t "$session" "$@"
}

press() {
    terminal send-keys -t "$session" "$@"
}

enter() {
    press -l -- "$1" && press Enter
}

eventually() {
    local deadline=$((SECONDS + 90))
    until "$@"; do
        ((SECONDS < deadline)) || { echo "# never: $*" && return 1; }
        sleep 0.02
    done
}

shows() {
    grep -qE -- "$1" <<<"$(screen)"
}

expect() {
    eventually shows "$1"
}

has_modes() {
    [[ $(terminal display -p -t "$session" '#{alternate_on}#{cursor_flag}#{mouse_any_flag}') == "$1" ]]
}

# start [VARIABLE=VALUE...]: the workbench, from a shell that notes its status and the tty's modes.
start() {
    cat >"$folder/start" <<-END
		rm -f after
		stty -g >before
		sh -c 'echo \$\$ >pid && exec "\$@"' sh env $* "\$QS_BINARY" $demo
		status=\$?
		stty -g >after
		echo "ended with \$status"
	END
    enter 'clear; bash start' && expect 'Layers'
}

ends_with() {
    expect "ended with ($1)" && eventually has_modes 010 && cmp "$folder/before" "$folder/after"
}

signal() {
    kill "-$1" "$(<"$folder/pid")"
}

# mouse BUTTON COLUMN ROW [M|m]: a report as an xterm sends it.
mouse() {
    press -l "$(printf '\033[<%d;%d;%d%s' "$1" "$2" "$3" "${4:-M}")"
}

fits_edits_and_saves() {
    start && expect 'Press r' && has_modes 101 || return
    press r && expect 'output [0-9.]+ dB' && expect 'iteration [0-9]+/' || return
    press g j + && expect '▸ +2 .* 5 +8 +adaround' || return
    press q && expect 'unsaved work' && press w && enter saved.h5 && ends_with 0 || return
    "$QS_BINARY" info "$folder/saved.h5" >/dev/null
}

follows_a_policy_to_the_same_codes_as_quantize() {
    local rule='return function(layer) if layer.index == 2 then return { weight_bits = %s } end end'
    echo "${rule/\%s/6}" >"$folder/policy.lua"
    start && press P && enter policy.lua && expect ' 2 .* 6 +8' && press r || return
    expect 'output [0-9.]+ dB' && sleep 0.5 && echo "${rule/\%s/}" >"$folder/policy.lua"
    expect 'policy.lua:1:' || return
    echo "${rule/\%s/3}" >"$folder/policy.lua"
    press g && expect ' 2 .* 3 +8 +adaround' && expect '^ \+/- bits' || return
    press w && enter screen.h5 && press q && ends_with 0 || return
    # shellcheck disable=SC2086 # several arguments
    "$QS_BINARY" quantize $demo --policy "$folder/policy.lua" -o "$folder/batch.h5" &>/dev/null &&
        grep -q '^identical' <<<"$("$QS_BINARY" diff "$folder/screen.h5" "$folder/batch.h5")"
}

quits_at_once_when_nothing_is_changed() {
    start && expect 'Press r' && press q && ends_with 0
}

runs_lua_and_survives_its_errors() {
    start && enter ':print(6 * 7, "é")' && expect '^ 42.*é' || return
    enter ':error("on purpose")' && expect 'on purpose' || return
    enter ':skip(999)' && expect '^ skip: layers: expected' || return
    enter ':while true do end' && expect 'cancel' && press C-c && expect 'r run' || return
    press q && ends_with 0
}

follows_the_window() {
    start && terminal resize-window -t "$session" -x 150 -y 45 && expect 'calibrator' || return
    terminal resize-window -t "$session" -x 12 -y 4 && expect 'small' || return
    terminal resize-window -t "$session" -x 80 -y 24 && expect 'q quit' && press q && ends_with 0
}

takes_the_mouse() {
    start TERM=xterm-256color && expect 'Press r' || return
    press -l $'\e[<0;10;6M\e[<0;10;6m' && expect '▸ +3 ' || return # a tap, in one piece
    press -l $'\e[<65;9;6M\e[<65;9;6M\e[<2;9;6M\e[<2;9;6m' && expect '▸ +5 ' || return
    mouse 0 41 2 && mouse 0 41 2 m && expect 'estimated' || return
    mouse 0 60 8 && mouse 32 20 8 && expect '^│.{18}│fixed' && mouse 0 20 8 m && expect 'demo\*'
}

needs_neither_utf8_nor_colour() {
    start LC_ALL=C NO_COLOR=1 && press r && expect 'output [0-9.]+ dB' || return
    ! LC_ALL=C grep -q '[^ -~]' <<<"$(screen)" && ! grep -qE '\[([0-9]+;)*[34][0-8]' <<<"$(screen -e)"
}

suspends_and_comes_back() {
    start && press C-z && expect 'Stopped' && eventually has_modes 010 || return
    enter fg && expect 'Layers' && eventually has_modes 101 && press j && expect '▸ +2 '
}

keeps_work_when_terminated() {
    start && press + && expect '▸ +1 .* 5 +8' && signal TERM && ends_with '130|143' || return
    start && expect 'left unsaved work' && press y && expect '▸ +1 .* 5 +8'
}

keeps_training_when_killed() {
    start && enter ':train { steps = 100000 }' && eventually holds_training && signal KILL && expect 'ended with 137'
}

holds_training() {
    h5dump -d session "$folder"/quantscope/*.h5 2>/dev/null | grep '"training"' >/dev/null
}

asks_before_a_policy_undoes_training() {
    echo 'return { weight_bits = 3, rounding = "nearest" }' >"$folder/policy.lua"
    start && enter ':policy("policy.lua") train { steps = 20 } print("all " .. "done")' &&
        expect 'all done' && echo 'return { weight_bits = 6 }' >"$folder/policy.lua" &&
        expect 'keep the training' && press y && expect ' 2 .* 6 +8'
}

exports_what_the_search_finds() {
    local demo="$demo --rounding nearest --max-size 12kB"
    start && press e && enter found.onnx && expect 'exported' || return
    # shellcheck disable=SC2086 # several arguments
    "$QS_BINARY" quantize $demo --export "$folder/batch.onnx" &>/dev/null && cmp "$folder"/{found,batch}.onnx
}

fails_for_a_file_that_it_cannot_write() {
    local demo="$demo --export out.onnx --write-policy plan.lua"
    start && expect 'Press r.*Figures are from' && press q && ends_with 1 &&
        expect 'did not write out.onnx' && [[ -s $folder/plan.lua ]]
}

has_ended() {
    ! signal 0 2>/dev/null
}

keeps_work_when_the_connection_drops() {
    start && press + && expect '▸ +1 .* 5 +8' && terminal respawn-pane -k -t "$session" || return
    eventually has_ended && start && expect 'left unsaved work' && press y && expect '▸ +1 .* 5 +8'
}

restores_the_terminal_after_a_crash() {
    start && signal ABRT && ends_with 134
}

names_an_unknown_terminal() {
    enter "TERM=no-such-terminal \$QS_BINARY $demo; echo status \$?" &&
        expect "type 'no-such-terminal'" && expect 'status 1' || return
    enter "clear; TERM=dumb \$QS_BINARY $demo; echo status \$?" &&
        expect "type 'dumb'" && expect 'status 1'
}

# Keys that write files, quit or suspend are left out.
weathers_a_storm_during_a_fit() {
    local keys=(j k g G h l Up Down Left Right NPage Tab BTab Space r r r + - s a c u U m n o z p
        1 2 3 4 5 6 7 8 9 0 '?' v '=')
    start && press r || return
    RANDOM=1
    for _ in {1..60}; do
        [[ ! -f $folder/after ]] || return
        terminal resize-window -t "$session" -x $((1 + RANDOM % 160)) -y $((1 + RANDOM % 50))
        for _ in {1..5}; do
            press "${keys[RANDOM % ${#keys[@]}]}"
        done
    done
    terminal resize-window -t "$session" -x 80 -y 24
    press C-g C-g 1 && enter ':print("still " .. "here")' && press Space r && press v &&
        expect 'still here' && signal TERM && ends_with '130|143'
}

cases=(
    fits_edits_and_saves
    follows_a_policy_to_the_same_codes_as_quantize
    quits_at_once_when_nothing_is_changed
    runs_lua_and_survives_its_errors
    follows_the_window
    takes_the_mouse
    needs_neither_utf8_nor_colour
    suspends_and_comes_back
    keeps_work_when_terminated
    keeps_training_when_killed
    asks_before_a_policy_undoes_training
    exports_what_the_search_finds
    fails_for_a_file_that_it_cannot_write
    keeps_work_when_the_connection_drops
    restores_the_terminal_after_a_crash
    names_an_unknown_terminal
    weathers_a_storm_during_a_fit
)
((!$#)) || cases=("$@")

terminal new-session -d -s idle
status=0
for session in "${cases[@]}"; do
    folder=$scratch/$session
    mkdir "$folder"
    terminal new-session -d -s "$session" -x 80 -y 24 -c "$folder" \
        "ulimit -c 0; XDG_STATE_HOME='$folder' HISTFILE= exec bash --norc --noprofile"
    if "$session"; then
        echo "ok - $session"
    else
        echo "not ok - $session"
        screen | sed 's/^/# /'
        status=1
    fi
    [[ ! -f $folder/pid || -f $folder/after ]] || signal KILL 2>/dev/null
    terminal kill-session -t "$session"
done
exit "$status"
