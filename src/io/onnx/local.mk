pkginclude_HEADERS += include/quantscope/export.h include/quantscope/onnx.h

libquantscope_a_SOURCES += \
	src/io/onnx/builder.c \
	src/io/onnx/builder.h \
	src/io/onnx/deployment.c \
	src/io/onnx/deployment.h \
	src/io/onnx/export.c \
	src/io/onnx/format.h \
	src/io/onnx/integers.c \
	src/io/onnx/lower.c \
	src/io/onnx/lower.h \
	src/io/onnx/metadata.c \
	src/io/onnx/metadata.h \
	src/io/onnx/names.c \
	src/io/onnx/opset.c src/io/onnx/opset.h \
	src/io/onnx/parse.c \
	src/io/onnx/parse.h \
	src/io/onnx/qdq.c \
	src/io/onnx/qdq.h \
	src/io/onnx/read.c \
	src/io/onnx/tensor.c \
	src/io/onnx/upgrade.c

ONNX_SCHEMA = src/io/onnx/schema.pb-c.c src/io/onnx/schema.pb-c.h
nodist_libquantscope_a_SOURCES += $(ONNX_SCHEMA)
BUILT_SOURCES += $(ONNX_SCHEMA)
CLEANFILES += $(ONNX_SCHEMA)
EXTRA_DIST += src/io/onnx/schema.proto

src/io/onnx/schema.pb-c.h: $(srcdir)/src/io/onnx/schema.proto
	$(AM_V_GEN)$(MKDIR_P) src && $(PROTOC_C) --proto_path=$(srcdir)/src --c_out=src \
		$(srcdir)/src/io/onnx/schema.proto
src/io/onnx/schema.pb-c.c: src/io/onnx/schema.pb-c.h

check_PROGRAMS += \
	tests/io/onnx/test_conformance \
	tests/io/onnx/test_files
