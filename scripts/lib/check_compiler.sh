#!/bin/sh
# Fails, saying what to do, unless the C compiler is new enough. For configure and the scripts.
# Usage: check_compiler.sh COMPILER [ARGUMENTS]
"$@" -E - >/dev/null 2>&1 <<'END' && exit
#if !(__GNUC__ >= 16 || __clang_major__ >= 22)
#error
#endif
END
found=$("$@" --version 2>/dev/null | head -n 1)
echo "quantscope needs GCC 16 or clang 22, but '$*' is ${found:-not installed}."
echo "Set CC to one of them; docs/install.md says how to get GCC 16."
exit 1
