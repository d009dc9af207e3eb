pkginclude_HEADERS += include/quantscope/export.h include/quantscope/onnx.h
