pkginclude_HEADERS += include/quantscope/op.h

libquantscope_a_SOURCES += \
	src/ops/call.c \
	src/ops/window.c src/ops/window.h
