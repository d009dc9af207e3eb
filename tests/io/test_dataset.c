#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/random.h"
#include "io/files.h"
#include "io/hdf5/writer.h"
#include "quantscope/dataset.h"

constexpr int CLASSES = 5;
#define SAMPLE_SIZE ((size_t)3 * 8 * 8)

struct stored {
    const char *name;
    const struct qs_tensor *tensor;
};

static void write_file(const struct stored *arrays, size_t count)
{
    g_autoptr(qs_h5_writer) writer = qs_h5_create("data.h5", &test_error);

    for (size_t i = 0; i < count; i++)
        qs_h5_put_sparse(writer, arrays[i].name, qs_element_of(arrays[i].tensor->dtype),
                         &arrays[i].tensor->shape, arrays[i].tensor->data);
    assert_ok(qs_h5_finish(writer, &test_error) == 0);
}

static struct qs_dataset *open_data(const char *path, size_t samples)
{
    g_autoptr(qs_graph) model = test_small_model();
    struct qs_dataset *dataset =
        qs_dataset_open(path, model, &(struct qs_data_options){.samples = samples}, &test_error);

    assert_ok(dataset != nullptr);
    return dataset;
}

/* Sample i has the class (i + shift) % CLASSES. */
static struct qs_tensor *labels_of(const struct qs_shape *shape, size_t shift)
{
    struct qs_tensor *labels = qs_tensor_new(QS_FLOAT, shape, &test_error);
    bool one_hot = shape->rank == 2 && shape->dim[1] == CLASSES;

    for (size_t i = 0; i < shape->dim[0]; i++) {
        size_t class = (i + shift) % CLASSES;

        ((float *)labels->data)[one_hot ? i * CLASSES + class : i] = one_hot ? 1 : (float)class;
    }
    return labels;
}

static void samples_and_labels_are_spread_evenly(G_GNUC_UNUSED void **state)
{
    const struct qs_shape *forms[] = {SHAPE(24), SHAPE(24, 1), SHAPE(24, CLASSES)};
    g_autoptr(qs_tensor) samples = test_small_samples();

    for (size_t form = 0; form < G_N_ELEMENTS(forms); form++) {
        g_autoptr(qs_tensor) labels = labels_of(forms[form], 0);
        g_autoptr(qs_dataset) dataset = nullptr;

        write_file(LIST(struct stored, {"x", samples}, {"y", labels}));
        dataset = open_data("data.h5", 9);
        assert_int_equal(dataset->total, 24);
        assert_int_equal(dataset->source.count, 9);
        assert_true(g_path_is_absolute(dataset->path));
        for (size_t i = 0; i < 9; i++) {
            assert_int_equal(dataset->source.numbers[i], i * 24 / 9);
            assert_int_equal(dataset->source.labels[i], i * 24 / 9 % CLASSES);
        }
    }
}

/* -1 if there are no labels. */
static int64_t first_label(const char *path, const char *note)
{
    g_autoptr(qs_dataset) dataset = open_data(path, 0);

    assert_mentions(dataset->notes[0] ? dataset->notes[0] : "none", note);
    return dataset->source.labels ? dataset->source.labels[0] : -1;
}

static void labels_belong_to_their_samples(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_tensor) x = test_small_samples();
    g_autoptr(qs_tensor) one = labels_of(SHAPE(24), 1);
    g_autoptr(qs_tensor) two = labels_of(SHAPE(24), 2);
    g_autoptr(qs_tensor) real = test_random(SHAPE(24), 1, 1);

    write_file(LIST(struct stored, {"x_a", x}, {"y_a", one}, {"x_b", x}, {"y_b", two}));
    assert_int_equal(first_label("data.h5:x_b", "none"), 2);
    write_file(LIST(struct stored, {"a/x", x}, {"a/labels", one}, {"b/x", x}, {"b/labels", two}));
    assert_int_equal(first_label("data.h5:/b", "none"), 2);
    write_file(LIST(struct stored, {"x", x}, {"coarse_labels", one}, {"fine_labels", two}));
    assert_int_equal(first_label("data.h5", "labels=/coarse_labels"), -1);
    assert_int_equal(first_label("data.h5:labels=/fine_labels", "none"), 2);
    write_file(LIST(struct stored, {"x", x}, {"index", one}, {"kind", two}));
    assert_int_equal(first_label("data.h5", "'kind' is taken"), 2);
    write_file(LIST(struct stored, {"x", x}, {"y", real}));
    assert_int_equal(first_label("data.h5", "neither a class number"), -1);
}

struct reading {
    const struct qs_source *source;
    const struct qs_tensor *expected;
};

/* Mostly in rising order, with jumps. */
static int read_somewhere(void *context, G_GNUC_UNUSED int thread, size_t task,
                          struct qs_error *err)
{
    const struct reading *reading = context;
    g_autoptr(qs_tensor) batch = qs_tensor_new(QS_FLOAT, SHAPE(50, 3, 8, 8), err);
    size_t first =
        (task % 7 ? task * 50 : qs_random_stream(1, task)) % (reading->source->count - 50);

    if (reading->source->read(reading->source, first, 50, &batch, err) < 0)
        return -1;
    if (memcmp(batch->data, (float *)reading->expected->data + first * SAMPLE_SIZE,
               qs_tensor_bytes(batch)) != 0)
        return qs_error_set(err, "wrong samples from %zu on", first);
    return 0;
}

static void threads_read_more_than_is_cached(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_tensor) samples = qs_tensor_new(QS_FLOAT, SHAPE(16000, 3, 8, 8), &test_error);
    struct qs_job job = {.threads = 5};

    for (size_t i = 0; i < qs_tensor_count(samples); i++)
        ((float *)samples->data)[i] = (float)i;
    write_file(LIST(struct stored, {"x", samples}));
    g_autoptr(qs_dataset) dataset = open_data("data.h5", 0);
    assert_ok(
        qs_job_run(&job,
                   &(struct qs_tasks){.count = 400,
                                      .work = read_somewhere,
                                      .context = &(struct reading){&dataset->source, samples}},
                   &test_error) == 0);
}

static void changes_are_noticed(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_tensor) samples = test_small_samples();

    write_file(LIST(struct stored, {"x", samples}));
    g_autoptr(qs_dataset) before = open_data("data.h5", 0);
    g_autoptr(qs_dataset) fewer = open_data("data.h5:/x", 3);
    ((float *)samples->data)[1000] += 1;
    write_file(LIST(struct stored, {"x", samples}));
    g_autoptr(qs_dataset) after = open_data("data.h5", 0);
    assert_string_equal(before->hash, fewer->hash);
    assert_string_not_equal(before->hash, after->hash);
    assert_int_equal(truncate("data.h5", 100), 0);
    assert_int_equal(after->source.read(&after->source, 0, 1, &samples, &test_error), -1);
    assert_mentions(test_error.message, "has changed");
}

/* Not every kernel has /proc/PID/task/TID/children. Only for a child does waitid succeed. */
static pid_t only_child(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, nullptr);

    for (const char *name; (name = g_dir_read_name(processes));) {
        id_t pid = (id_t)g_ascii_strtoull(name, nullptr, 10);

        if (pid && waitid(P_PID, pid, &(siginfo_t){}, WEXITED | WNOHANG | WNOWAIT) == 0)
            return (pid_t)pid;
    }
    return 0;
}

static void a_reader_that_dies_gives_a_message(void **)
{
    g_autoptr(qs_tensor) samples = test_small_samples();

    write_file(LIST(struct stored, {"x", samples}));
    g_autoptr(qs_dataset) dataset = open_data("data.h5", 0);
    pid_t reader = only_child();
    assert_true(reader > 1);
    /* The signal that ends a reader whose time is up. */
    kill(reader, SIGPROF);
    assert_int_equal(dataset->source.read(&dataset->source, 0, 1, &samples, &test_error), -1);
    assert_mentions(test_error.message, "data.h5: 'x', sample 0: damaged HDF5 file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(samples_and_labels_are_spread_evenly),
        test_in_folder(labels_belong_to_their_samples),
        test_in_folder(threads_read_more_than_is_cached),
        test_in_folder(changes_are_noticed),
        test_in_folder(a_reader_that_dies_gives_a_message),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
