/* What the libFuzzer harnesses share. */
#ifndef QS_TESTS_FUZZ_H
#define QS_TESTS_FUZZ_H

#include <zip.h>

#include "quantscope/graph.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t capacity, unsigned seed);

/* Each harness defines this: its folder under tests/fuzz/findings. */
extern const char fuzz_name[];

/* The one temporary file, which these two fill. */
const char *fuzz_path(void);
void fuzz_write(const void *data, size_t size);
/* The members are borrowed until zip_close. */
zip_t *fuzz_zip_begin(void);
void fuzz_zip_add(zip_t *zip, const char *name, const void *data, size_t size);

/* A refusal must be a sentence that names the file. */
void fuzz_check_refusal(const struct qs_error *err);
/* Runs zeros of the given shapes through the graph, which may refuse them. */
void fuzz_run_zeros(const struct qs_graph *graph, const struct qs_shape *shapes);
/* Reads the temporary file as a model, runs it, and finds its layers. */
void fuzz_model(void);

size_t fuzz_below(uint64_t *random, size_t bound);
/* A number near `old`, a small one, or one at the edge of a type. */
int64_t fuzz_integer(uint64_t *random, int64_t old);
const char *fuzz_op_name(uint64_t *random);

#endif
