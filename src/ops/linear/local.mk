libquantscope_a_SOURCES += \
	src/ops/linear/conv.c src/ops/linear/conv.h \
	src/ops/linear/conv_depthwise.c \
	src/ops/linear/conv_patches.c \
	src/ops/linear/conv_transpose.c \
	src/ops/linear/conv_winograd.c \
	src/ops/linear/epilogue.c \
	src/ops/linear/linear.h \
	src/ops/linear/matmul.c \
	src/ops/linear/panels.c \
	src/ops/linear/quantize.c \
	src/ops/linear/rows.c

check_PROGRAMS += tests/ops/test_linear
