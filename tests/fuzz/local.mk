# Under `make check` a harness replays tests/fuzz/findings/NAME. scripts/fuzz links it to libFuzzer.
check_PROGRAMS += \
	tests/fuzz/fuzz_arrays \
	tests/fuzz/fuzz_hdf5 \
	tests/fuzz/fuzz_onnx
EXTRA_DIST += tests/fuzz/findings

FUZZ_COMMON = tests/fuzz/fuzz.c tests/fuzz/fuzz.h tests/fuzz/replay.c
FUZZ_FLAGS = -Wl,--wrap=posix_memalign $(FUZZ_ENGINE)

tests_fuzz_fuzz_arrays_SOURCES = tests/fuzz/fuzz_arrays.c $(FUZZ_COMMON)
tests_fuzz_fuzz_arrays_LDADD = $(LIBRARY_LIBS)
tests_fuzz_fuzz_arrays_LDFLAGS = $(FUZZ_FLAGS)

tests_fuzz_fuzz_hdf5_SOURCES = tests/fuzz/fuzz_hdf5.c tests/fuzz/mutate_json.c $(FUZZ_COMMON)
tests_fuzz_fuzz_hdf5_LDADD = $(LIBRARY_LIBS)
tests_fuzz_fuzz_hdf5_LDFLAGS = $(FUZZ_FLAGS)

tests_fuzz_fuzz_onnx_SOURCES = tests/fuzz/fuzz_onnx.c tests/fuzz/mutate_protobuf.c $(FUZZ_COMMON)
tests_fuzz_fuzz_onnx_LDADD = $(LIBRARY_LIBS)
tests_fuzz_fuzz_onnx_LDFLAGS = $(FUZZ_FLAGS)
