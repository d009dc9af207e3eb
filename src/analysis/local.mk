pkginclude_HEADERS += \
	include/quantscope/analysis.h \
	include/quantscope/metrics.h

libquantscope_a_SOURCES += \
	src/analysis/breakdown.c \
	src/analysis/findings/causes.c \
	src/analysis/findings/findings.c \
	src/analysis/findings/inquiry.h \
	src/analysis/findings/inspect.c \
	src/analysis/findings/notes.c \
	src/analysis/findings/weights.c \
	src/analysis/inputs.c \
	src/analysis/allocation.c \
	src/analysis/allocation.h \
	src/analysis/metrics.c \
	src/analysis/preprocessing.c \
	src/analysis/preprocessing.h \
	src/analysis/probe.c \
	src/analysis/probe.h \
	src/analysis/scan.c \
	src/analysis/search.c \
	src/analysis/sensitivity.c \
	src/analysis/study.c \
	src/analysis/study.h \
	src/analysis/reference.c

check_PROGRAMS += \
	tests/analysis/test_commands \
	tests/analysis/test_findings \
	tests/analysis/test_sensitivity
EXTRA_DIST += tests/analysis/trials.h
