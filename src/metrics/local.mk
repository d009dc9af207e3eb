pkginclude_HEADERS += include/quantscope/metric.h

libquantscope_a_SOURCES += \
	src/metrics/classes.c \
	src/metrics/rows.c \
	src/metrics/sqnr.c \
	src/metrics/table.c
