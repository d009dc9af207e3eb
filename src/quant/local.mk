pkginclude_HEADERS += \
	include/quantscope/fit.h \
	include/quantscope/fitter.h \
	include/quantscope/plan.h \
	include/quantscope/quantized.h \
	include/quantscope/statistics.h \
	include/quantscope/target.h

libquantscope_a_SOURCES += \
	src/quant/rescale/rescale.c \
	src/quant/rescale/factors.c \
	src/quant/rescale/outputs.c \
	src/quant/rescale/private.h \
	src/quant/rescale/region.c src/quant/rescale/region.h \
	src/quant/calibrators.c \
	src/quant/effects.c \
	src/quant/fallback.c \
	src/quant/fit.c \
	src/quant/grid.c \
	src/quant/histogram.c src/quant/histogram.h \
	src/quant/fisher.c src/quant/fisher.h \
	src/quant/fitter.c \
	src/quant/layers.c \
	src/quant/observe.c \
	src/quant/placement.c \
	src/quant/plan.c \
	src/quant/private.h \
	src/quant/quantized.c \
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
	src/quant/statistics.c \
	src/quant/structure.c \
	src/quant/sweep.c \
	src/quant/targets/onnxruntime.c \
	src/quant/targets/table.c \
	src/quant/targets/tensorrt.c \
	src/quant/weights.c

check_PROGRAMS += \
	tests/quant/test_calibrators \
	tests/quant/test_core \
	tests/quant/test_faults \
	tests/quant/test_quantizer \
	tests/quant/test_rounding
