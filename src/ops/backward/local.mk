libquantscope_a_SOURCES += \
	src/ops/backward/backward.h \
	src/ops/backward/binary.c \
	src/ops/backward/convolution.c \
	src/ops/backward/indexing.c \
	src/ops/backward/moves.c \
	src/ops/backward/norms.c \
	src/ops/backward/pooling.c \
	src/ops/backward/products.c \
	src/ops/backward/reductions.c

check_PROGRAMS += tests/ops/test_backward
