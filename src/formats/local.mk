pkginclude_HEADERS += include/quantscope/format.h

libquantscope_a_SOURCES += \
	src/formats/fp8.c \
	src/formats/table.c
