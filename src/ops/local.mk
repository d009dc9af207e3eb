pkginclude_HEADERS += include/quantscope/op.h

libquantscope_a_SOURCES += \
	src/ops/activation.c \
	src/ops/arithmetic.c \
	src/ops/attention.c \
	src/ops/broadcast.c \
	src/ops/broadcast.h \
	src/ops/call.c \
	src/ops/cast.c \
	src/ops/common.c \
	src/ops/common.h \
	src/ops/cubic.h \
	src/ops/einsum.c \
	src/ops/emit.c \
	src/ops/emit.h \
	src/ops/gather.c \
	src/ops/generate.c \
	src/ops/logic.c \
	src/ops/math.c \
	src/ops/move.c \
	src/ops/normalize.c \
	src/ops/order.c \
	src/ops/pad.c \
	src/ops/pool.c \
	src/ops/reduce.c \
	src/ops/reshape.c \
	src/ops/resize.c \
	src/ops/sample.c \
	src/ops/select.c \
	src/ops/slice.c \
	src/ops/softmax.c \
	src/ops/table.c \
	src/ops/table.def \
	src/ops/table.h \
	src/ops/unary.h \
	src/ops/view.h \
	src/ops/window.c \
	src/ops/window.h

check_PROGRAMS += \
	tests/ops/test_ops_properties
