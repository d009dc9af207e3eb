pkginclude_HEADERS += include/quantscope/graph.h

libquantscope_a_SOURCES += \
	src/graph/graph.c \
	src/graph/inputs.c \
	src/graph/links.c \
	src/graph/node.c
