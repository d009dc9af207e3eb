/* What the C tests share: cmocka, seeded tensors, small graphs and samples held in memory. */
#ifndef QS_TESTS_SUPPORT_H
#define QS_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "quantscope/graph.h"
#include "quantscope/source.h"

#define SHAPE(...)                                                                                 \
    (&(struct qs_shape){sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t), {__VA_ARGS__}})
/* An array and its length, as two arguments. */
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)

/* For calls that are expected to succeed. */
extern struct qs_error test_error;
#define assert_ok(condition) test_check((condition), #condition, __FILE__, __LINE__)
void test_check(bool ok, const char *text, const char *file, int line);
#define assert_mentions(text, part) test_mentions((text), (part), __FILE__, __LINE__)
void test_mentions(const char *text, const char *part, const char *file, int line);
/* Unlike cmocka's assert_float_equal it compares doubles, and fails on NaN. */
#define assert_near(a, b, tolerance) test_near((a), (b), (tolerance), __FILE__, __LINE__)
void test_near(double a, double b, double tolerance, const char *file, int line);

/* The path of a file under $QS_SHARED, to be freed; skips the test if there is no such folder. */
char *test_shared_path(const char *relative);

double test_normal(uint64_t *state);
/* Normally distributed floats. */
struct qs_tensor *test_random(const struct qs_shape *shape, double deviation, uint64_t seed);
/* In decibels, between row-major tensors that must have one shape. */
double test_sqnr(const struct qs_tensor *reference, const struct qs_tensor *actual);

/* A float input; give QS_DYNAMIC for the batch. */
int test_input(struct qs_graph *graph, const char *name, const struct qs_shape *shape);
/* Appends a node with one output, both called `name`, and gives that value. */
int test_node(struct qs_graph *graph, const char *name, const struct qs_op *op, const int *inputs,
              size_t input_count);
struct qs_node *test_last_node(struct qs_graph *graph);

/* Samples along axis 0 of a borrowed tensor, for a model with one input. */
struct test_source {
    struct qs_source source;
    struct qs_shape shape;
    const struct qs_tensor *samples;
};

const struct qs_source *test_source(struct test_source *storage, const struct qs_tensor *samples);

#endif
