pkginclude_HEADERS += \
	include/quantscope/exec.h \
	include/quantscope/source.h

libquantscope_a_SOURCES += \
	src/exec/batching.c \
	src/exec/cache.c src/exec/cache.h \
	src/exec/infer.c \
	src/exec/machine.c src/exec/machine.h \
	src/exec/pass.c src/exec/pass.h \
	src/exec/pool.c src/exec/pool.h \
	src/exec/selection.c \
	src/exec/tape.c src/exec/tape.h

check_PROGRAMS += tests/exec/test_exec
