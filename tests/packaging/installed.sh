#!/bin/bash
# Uses what was installed under a prefix, and nothing of the sources but the files beside this one.
# Usage: installed.sh PREFIX
set -euo pipefail
prefix=$1
here=$(cd "$(dirname "$0")" && pwd)
data=$prefix/share/quantscope
work=$(mktemp -d)
trap 'tmux -S "$work/tmux" kill-server 2>/dev/null || true; rm -rf "$work"' EXIT
trap 'echo "not ok: $BASH_COMMAND" >&2' ERR
cd "$work"
export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig XDG_STATE_HOME=$work
few=(--samples 16 --eval-samples 16 --iterations 5)

# The demo has loaded once its layers are on the screen.
tmux -S "$work/tmux" -f /dev/null new-session -d -x 120 -y 40 quantscope "${few[@]}"
until [[ $(tmux -S "$work/tmux" capture-pane -p) == *block1.depthwise* ]]; do
    tmux -S "$work/tmux" has-session
    ((SECONDS < 300))
    sleep 0.2
done
tmux -S "$work/tmux" kill-server
echo "ok the demo opens"

quantscope run "${few[@]}" "$data/examples/sweep.lua" "$data"/demo{,-samples}.h5 w >sweep.txt
quantscope quantize w4.h5 --policy "$data/policies/w4a8.lua" --export w4.onnx >table.txt
test -s w4.onnx
echo "ok a batch script and a policy run"

read -ra cc < <(pkg-config --variable=cc quantscope)
read -ra flags < <(pkg-config --cflags --libs quantscope)
read -ra header_flags < <(pkg-config --cflags quantscope)
"${cc[@]}" -std=c11 -Wall -Werror -fsyntax-only "${header_flags[@]}" -x c "$prefix"/include/quantscope/*.h
"${cc[@]}" -std=c11 -Wall -Werror "$here/use_library.c" -o use_library "${flags[@]}"
./use_library "$data"/demo{,-samples}.h5 library.onnx
test -s library.onnx
echo "ok each header compiles alone, and a program links and runs"

for file in man/man1/quantscope.1 bash-completion/completions/quantscope \
    quantscope/annotations/quantscope.lua doc/quantscope/install.md; do
    test -s "$prefix/share/$file"
done
echo "ok the manuals, completion and annotations are there"
