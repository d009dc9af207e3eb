pkginclude_HEADERS += \
	include/quantscope/dataset.h \
	include/quantscope/model.h \
	include/quantscope/snapshot.h

libquantscope_a_SOURCES += \
	src/io/atomic.c src/io/atomic.h
