pkginclude_HEADERS += \
	include/quantscope/error.h \
	include/quantscope/job.h \
	include/quantscope/tensor.h

libquantscope_a_SOURCES += \
	src/base/blas.c src/base/blas.h \
	src/base/element.c \
	src/base/element.h \
	src/base/error.c \
	src/base/job.c \
	src/base/memory.c src/base/memory.h \
	src/base/random.h \
	src/base/resources.c src/base/resources.h \
	src/base/strided.c \
	src/base/suggest.c src/base/suggest.h \
	src/base/tensor.c \
	src/base/vector.h
