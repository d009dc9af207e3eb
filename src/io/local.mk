pkginclude_HEADERS += \
	include/quantscope/dataset.h \
	include/quantscope/model.h \
	include/quantscope/snapshot.h

libquantscope_a_SOURCES += \
	src/io/atomic.c src/io/atomic.h \
	src/io/describe.c \
	src/io/file.c src/io/file.h \
	src/io/json.c src/io/json.h \
	src/io/model.c \
	src/io/hdf5/confine.c \
	src/io/hdf5/driver.c src/io/hdf5/driver.h \
	src/io/hdf5/format.c src/io/hdf5/format.h \
	src/io/hdf5/graph_load.c \
	src/io/hdf5/graph_store.c \
	src/io/hdf5/library.c src/io/hdf5/library.h \
	src/io/hdf5/link.c \
	src/io/hdf5/protocol.h \
	src/io/hdf5/reader.c src/io/hdf5/reader.h \
	src/io/hdf5/server.c \
	src/io/hdf5/writer.c src/io/hdf5/writer.h \
	src/io/data/array.c src/io/data/array.h \
	src/io/data/choose.c \
	src/io/data/classes.c \
	src/io/data/collection.c \
	src/io/data/dataset.c \
	src/io/data/decode.c \
	src/io/data/feed.c src/io/data/feed.h \
	src/io/data/folder.c src/io/data/folder.h \
	src/io/data/hdf5.c \
	src/io/data/image.c src/io/data/image.h \
	src/io/data/images.c \
	src/io/data/import.c \
	src/io/data/labels.c \
	src/io/data/numpy.c \
	src/io/data/outputs.c \
	src/io/data/padding.c \
	src/io/data/stack.c \
	src/io/keras/activation.c \
	src/io/keras/arguments.c \
	src/io/keras/attention.c \
	src/io/keras/builder.c src/io/keras/builder.h \
	src/io/keras/call.c \
	src/io/keras/keras.c src/io/keras/keras.h \
	src/io/keras/layer.c src/io/keras/layer.h \
	src/io/keras/layout.c \
	src/io/keras/linear.c \
	src/io/keras/math.c \
	src/io/keras/normalize.c \
	src/io/keras/shaping.c \
	src/io/keras/spatial.c \
	src/io/keras/weights.c \
	src/io/keras/wiring.c \
	src/io/snapshot/load.c \
	src/io/snapshot/record.c src/io/snapshot/record.h \
	src/io/snapshot/training.c src/io/snapshot/training.h \
	src/io/snapshot/save.c

libsupport_a_SOURCES += tests/io/files.c tests/io/files.h
check_PROGRAMS += \
	tests/io/test_atomic \
	tests/io/test_dataset \
	tests/io/test_damage \
	tests/io/test_model \
	tests/io/test_snapshot
EXTRA_DIST += tests/io/fixtures
