pkginclude_HEADERS += \
	include/quantscope/fit.h \
	include/quantscope/plan.h \
	include/quantscope/quantized.h \
	include/quantscope/statistics.h

libquantscope_a_SOURCES += \
	src/quant/rescale/rescale.c \
	src/quant/rescale/factors.c \
	src/quant/rescale/outputs.c \
	src/quant/rescale/region.c src/quant/rescale/region.h \
	src/quant/calibrators.c \
	src/quant/fit.c \
	src/quant/grid.c \
	src/quant/histogram.c src/quant/histogram.h \
	src/quant/fisher.c src/quant/fisher.h \
	src/quant/layer_fit.c src/quant/layer_fit.h \
	src/quant/layers.c \
	src/quant/observe.c \
	src/quant/placement.c \
	src/quant/plan.c \
	src/quant/quantizer.c \
	src/quant/rounding/adaround.c src/quant/rounding/adaround.h \
	src/quant/rounding/beam.c \
	src/quant/rounding/gptq.c \
	src/quant/rounding/hessian.c \
	src/quant/rounding/sums.c src/quant/rounding/sums.h \
	src/quant/rounding/polish.c \
	src/quant/rounding/problem.c src/quant/rounding/problem.h \
	src/quant/rounding/solve.c \
	src/quant/rounding/weighting.c \
	src/quant/rounding/scales.c \
	src/quant/simulation.c \
	src/quant/stamps.c \
	src/quant/state.h \
	src/quant/statistics.c \
	src/quant/sweep.c

check_PROGRAMS += \
	tests/quant/test_calibrators \
	tests/quant/test_faults \
	tests/quant/test_quantizer \
	tests/quant/test_rounding
