# shellcheck shell=bash
# Set-up shared by the scripts. Each step is silent and quick when it has nothing to do.
# Messages go to standard error: standard output belongs to the program that is run next.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
jobs=$(getconf _NPROCESSORS_ONLN)

export QS_CACHE=${QS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/quantscope}
# Other folders are called "shared" too, so the test material is known by its files.
if [[ -z ${QS_SHARED:-} && -f $root/../shared/models/onnx/cifar10-resnet20.onnx &&
    -f $root/../shared/data/cifar10-calib.h5 ]]; then
    QS_SHARED=$(cd "$root/../shared" && pwd)
    export QS_SHARED
fi

say() {
    printf '%s\n' "$*" >&2
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        say "$output"
        return 1
    }
}

# install_packages GROUP...: the Debian packages of those groups in scripts/requirements/debian.txt.
install_packages() {
    local wanted missing sudo=()
    mapfile -t wanted < <(awk -v groups=" $* " \
        'index(groups, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' \
        "$root/scripts/requirements/debian.txt")
    if ! command -v apt-get >/dev/null; then
        [[ -f $root/build/Makefile ]] ||
            say "This is not Debian or Ubuntu. Install the equivalents of: ${wanted[*]}"
        return 0
    fi
    mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | grep -vxFf <(
        dpkg-query -W -f '${db:Status-Status} ${Package}\n' "${wanted[@]}" 2>/dev/null |
            sed -n 's/^installed //p'
    ))
    ((${#missing[@]})) || return 0

    say "Installing ${missing[*]}"
    ((EUID == 0)) || sudo=(sudo)
    # One unreachable source fails the update, though the others may have all that is needed.
    quietly "${sudo[@]}" apt-get update || true
    quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}" || {
        say "Could not install the packages. As root, run: apt-get install ${missing[*]}"
        return 1
    }
}

compiler() {
    echo "${CC:-$(PATH=$PATH:$QS_CACHE/gcc command -v gcc-16 || echo gcc)}"
}

# Comes before anything is installed. A configured build has its compiler already.
require_compiler() {
    # shellcheck disable=SC2046 # CC may hold arguments
    [[ -f $root/build/Makefile ]] || "$root/scripts/lib/check_compiler.sh" $(compiler) >&2
}

# configure_in FOLDER [CONFIGURE ARGUMENTS]: once configured, make keeps the folder up to date.
configure_in() {
    local folder=$root/$1
    shift
    [[ -f $root/configure && -f $root/Makefile.in ]] || quietly autoreconf --install "$root"
    [[ ! -f $folder/Makefile ]] || return 0
    say "Configuring $folder"
    mkdir -p "$folder"
    (cd "$folder" && CC=$(compiler) quietly "$root/configure" "$@")
}

# Builds build/quantscope.
build() {
    configure_in build
    [[ -x $root/build/quantscope ]] || say "Building $root/build/quantscope"
    quietly make -C "$root/build" -j"$jobs"
}

# make_venv NAME: $QS_CACHE/venv-NAME, from scripts/requirements/NAME.txt.
make_venv() {
    local venv=$QS_CACHE/venv-$1 requirements=$root/scripts/requirements/$1.txt
    ! cmp -s "$requirements" "$venv/requirements.txt" || return 0
    say "Installing Python packages into $venv"
    install_packages python
    if [[ $1 == uv ]]; then
        quietly python3 -m venv "$venv"
        quietly "$venv/bin/pip" install -r "$requirements"
    else
        make_venv uv
        local uv=$QS_CACHE/venv-uv/bin/uv
        # The pins were resolved for this version, and Paddle 2.6 has no wheels for the newest.
        [[ -x $venv/bin/python ]] || quietly "$uv" venv --clear --python 3.11 "$venv"
        quietly "$uv" pip install --python "$venv/bin/python" -r "$requirements"
    fi
    cp "$requirements" "$venv/requirements.txt"
}

# run_python VENV ARGUMENTS...: Python with the modules under scripts/ on its path.
run_python() {
    make_venv "$1"
    PYTHONPATH=$root/scripts PYTHONPYCACHEPREFIX=$QS_CACHE/bytecode \
        "$QS_CACHE/venv-$1/bin/python" "${@:2}"
}

# run_tests FOLDER [MAKE ARGUMENTS]: `make check`, then the logs of what failed and the totals.
run_tests() {
    local folder=$root/$1 status=0
    find "$folder" -name '*.trs' -delete
    quietly make -C "$folder" -j"$jobs" check "${@:2}" TESTS= || return
    make -s -C "$folder" -j"$jobs" check VERBOSE=1 "${@:2}" || status=1
    find "$folder" -name '*.trs' | awk -f "$root/scripts/lib/count_tests.awk" || status=1
    return "$status"
}
