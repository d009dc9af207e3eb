pkginclude_HEADERS += include/quantscope/rewrite.h

libquantscope_a_SOURCES += \
	src/rewrite/affine.c \
	src/rewrite/attention.c \
	src/rewrite/constants.c \
	src/rewrite/editor.c \
	src/rewrite/editor.h \
	src/rewrite/fuse.c \
	src/rewrite/layers.c \
	src/rewrite/layers.h \
	src/rewrite/schedule.c \
	src/rewrite/simplify.c \
	src/rewrite/transposes.c \
	src/rewrite/types.c

check_PROGRAMS += \
	tests/rewrite/test_simplify
