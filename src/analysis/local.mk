pkginclude_HEADERS += include/quantscope/metrics.h

libquantscope_a_SOURCES += src/analysis/metrics.c
