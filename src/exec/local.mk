pkginclude_HEADERS += \
	include/quantscope/exec.h \
	include/quantscope/source.h

libquantscope_a_SOURCES += \
	src/exec/batching.c src/exec/batching.h \
	src/exec/cache.c src/exec/cache.h \
	src/exec/infer.c \
	src/exec/lane.c \
	src/exec/machine.c src/exec/machine.h \
	src/exec/map.c src/exec/map.h \
	src/exec/outputs.c src/exec/outputs.h \
	src/exec/pool.c src/exec/pool.h \
	src/exec/runner.c src/exec/runner.h \
	src/exec/score.c src/exec/score.h \
	src/exec/selection.c \
	src/exec/tape.c src/exec/tape.h

check_PROGRAMS += tests/exec/test_exec tests/exec/test_resources
