/* What the tests of files share. */
#ifndef QS_TESTS_IO_FILES_H
#define QS_TESTS_IO_FILES_H

#include "quantscope/snapshot.h"
#include "support/support.h"

/* Around a test: it runs in an empty folder of its own. */
int test_enter_folder(void **state);
int test_leave_folder(void **state);
#define test_in_folder(test)                                                                       \
    cmocka_unit_test_setup_teardown(test, test_enter_folder, test_leave_folder)
/* Hidden ones too. */
size_t test_count_files(void);
/* To be freed. */
char *test_fixture(const char *name);

/* Two convolutions and a Gemm, from [N, 3, 8, 8] to [N, 5], with awkward names. */
struct qs_graph *test_small_model(void);
struct qs_tensor *test_small_samples(void);
struct qs_tensor *test_run(const struct qs_graph *graph, const struct qs_tensor *input);
struct qs_tensor *test_simulate(const struct qs_quantized *quantized,
                                const struct qs_tensor *input);
/* Two snapshots hold the same work if these are equal. */
json_t *test_snapshot_checksums(const struct qs_snapshot *snapshot);

#endif
