#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utime.h>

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
            assert_in_range(dataset->source.numbers[i], i * 24 / 9, (i + 1) * 24 / 9 - 1);
            assert_int_equal(dataset->source.labels[i], dataset->source.numbers[i] % CLASSES);
        }
    }
}

static void classes_that_take_turns_are_all_chosen(void **)
{
    g_autoptr(qs_tensor) samples = test_random(SHAPE(1000, 3, 8, 8), 1, 1);
    g_autoptr(qs_tensor) labels = labels_of(SHAPE(1000), 0);
    size_t counts[CLASSES] = {};

    write_file(LIST(struct stored, {"x", samples}, {"y", labels}));
    g_autoptr(qs_dataset) dataset = open_data("data.h5", 200);
    g_autoptr(qs_dataset) again = open_data("data.h5", 200);
    for (size_t i = 0; i < 200; i++)
        counts[dataset->source.labels[i]]++;
    /* 40 each, with a deviation of 5.7. */
    for (size_t class = 0; class < CLASSES; class++)
        assert_in_range(counts[class], 23, 57);
    assert_memory_equal(dataset->source.numbers, again->source.numbers, 200 * sizeof(size_t));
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
    assert_string_equal(before->file_hash, fewer->file_hash);
    assert_string_not_equal(before->hash, fewer->hash);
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

static void write_npy(const char *path, const struct qs_tensor *tensor)
{
    g_autofree char *shape = g_strdup(qs_shape_text(&tensor->shape).text);
    g_autofree char *header =
        g_strdup_printf("{'descr': '<f4', 'fortran_order': False, 'shape': (%s), }",
                        g_strdelimit(shape + 1, "]", ','));
    g_autoptr(GString) file = g_string_new_len("\223NUMPY\1\0\166\0", 10);

    g_string_append_printf(file, "%-117s\n", header);
    g_string_append_len(file, tensor->data, (gssize)qs_tensor_bytes(tensor));
    assert_true(g_file_set_contents_full(path, file->str, (gssize)file->len,
                                         G_FILE_SET_CONTENTS_NONE, 0600, nullptr));
}

static void the_hash_covers_all_that_is_used(void **)
{
    /* Large enough for the file's hash to skip the second half of every 128 KiB. */
    g_autoptr(qs_tensor) samples = qs_tensor_new(QS_FLOAT, SHAPE(87400, 3, 8, 8), &test_error);

    write_npy("data.npy", samples);
    g_autoptr(qs_dataset) before = open_data("data.npy", 0);
    ((float *)samples->data)[100 * SAMPLE_SIZE] = 1;
    write_npy("data.npy", samples);
    g_autoptr(qs_dataset) after = open_data("data.npy", 0);
    assert_string_equal(before->file_hash, after->file_hash);
    assert_false(qs_dataset_has_hash(after, before->hash));
    assert_true(qs_dataset_has_hash(after, before->file_hash));
}

static void the_hash_is_of_samples_and_labels_alone(void **)
{
    g_autoptr(qs_tensor) x = test_small_samples();
    g_autoptr(qs_tensor) one = labels_of(SHAPE(24), 1);
    g_autoptr(qs_tensor) two = labels_of(SHAPE(24), 2);

    write_file(LIST(struct stored, {"a/x", x}, {"a/y", one}, {"b/x", x}, {"b/y", two}, {"c/x", x}));
    write_npy("copy.npy", x);
    g_autoptr(qs_dataset) a = open_data("data.h5:/a", 0);
    g_autoptr(qs_dataset) b = open_data("data.h5:/b", 0);
    g_autoptr(qs_dataset) c = open_data("data.h5:/c", 0);
    g_autoptr(qs_dataset) copy = open_data("copy.npy", 0);
    assert_string_not_equal(a->hash, b->hash);
    assert_string_equal(c->hash, copy->hash);
}

static void changes_in_a_folder_are_noticed(void **)
{
    g_autoptr(qs_tensor) sample = test_random(SHAPE(1, 3, 8, 8), 1, 1);

    for (int i = 0; i < 300; i++) {
        g_autofree char *path = g_strdup_printf("s%d.npy", i);

        write_npy(path, sample);
    }
    assert_int_equal(utime("s299.npy", &(struct utimbuf){}), 0);
    g_autoptr(qs_dataset) before = open_data(".", 0);
    ((float *)sample->data)[0] += 1;
    write_npy("s299.npy", sample);
    g_autoptr(qs_dataset) after = open_data(".", 0);
    assert_null(after->source.own_shapes);
    assert_string_equal(before->file_hash, after->file_hash);
    assert_string_not_equal(before->hash, after->hash);
    assert_int_equal(before->source.read(&before->source, 299, 1, &sample, &test_error), -1);
    assert_mentions(test_error.message, "s299.npy: the file has changed");
}

/* Inputs and nothing else. */
static struct qs_graph *model_with(const char *const *names, const struct qs_shape *const *shapes,
                                   size_t count)
{
    struct qs_graph *model = qs_graph_new("inputs");

    for (size_t i = 0; i < count; i++)
        qs_graph_add_input(model, qs_graph_add_value(model, names[i], nullptr), QS_FLOAT)->shape =
            *shapes[i];
    return model;
}

static size_t mask_of(const char *name, size_t length, const float *values)
{
    g_autoptr(qs_graph) model = model_with(
        (const char *[]){"ids", name},
        (const struct qs_shape *[]){SHAPE(QS_DYNAMIC, QS_DYNAMIC), SHAPE(QS_DYNAMIC, QS_DYNAMIC)},
        2);
    g_autoptr(qs_tensor) ids = test_random(SHAPE(2, length), 1, 1);
    g_autoptr(qs_tensor) mask = qs_tensor_new(QS_FLOAT, SHAPE(2, 3), &test_error);

    memcpy(mask->data, values, qs_tensor_bytes(mask));
    write_file(LIST(struct stored, {"ids", ids}, {name, mask}));
    g_autoptr(qs_dataset) dataset =
        qs_dataset_open("data.h5", model, &(struct qs_data_options){}, &test_error);
    assert_ok(dataset != nullptr);
    assert_int_equal(dataset->source.input_count, 2);
    return dataset->source.mask;
}

static void padding_masks_are_recognised(void **)
{
    const float padded[] = {1, 1, 1, 1, 0, 0};

    assert_int_equal(mask_of("attention_mask", 3, padded), 2);
    assert_int_equal(mask_of("input_mask:0", 3, padded), 2);
    assert_int_equal(mask_of("padding_mask", 3, padded), 2);
    assert_int_equal(mask_of("mask", 3, padded), 2);
    assert_int_equal(mask_of("token_type_ids", 3, padded), 0);
    assert_int_equal(mask_of("special_tokens_mask", 3, padded), 0);
    assert_int_equal(mask_of("src_key_padding_mask", 3, padded), 0);
    assert_int_equal(mask_of("attention_mask", 4, padded), 0);
    assert_int_equal(mask_of("attention_mask", 3, (float[]){1, 1, 1, 1, 1, -1e4F}), 0);
    assert_int_equal(mask_of("padding_mask", 3, (float[]){0, 0, 0, 0, 1, 1}), 0);
}

static void samples_have_their_own_shapes_and_names(void **)
{
    g_autoptr(qs_graph) model = model_with(
        (const char *[]){"x"}, (const struct qs_shape *[]){SHAPE(QS_DYNAMIC, 2, QS_DYNAMIC)}, 1);

    for (size_t i = 0; i < 12; i++) {
        g_autofree char *path = g_strdup_printf("take%zu.npy", i);
        g_autoptr(qs_tensor) sample = test_random(SHAPE(2, 3 + i), 1, 1);

        write_npy(path, sample);
    }
    g_autoptr(qs_dataset) dataset =
        qs_dataset_open(".", model, &(struct qs_data_options){.samples = 6}, &test_error);
    assert_ok(dataset != nullptr);
    for (size_t i = 0; i < 6; i++) {
        size_t number = dataset->source.numbers[i];
        g_autofree char *name = g_strdup_printf("take%zu.npy", number);

        assert_string_equal(dataset->source.names[number], name);
        assert_true(qs_shape_equal(&dataset->source.own_shapes[i], SHAPE(1, 2, 3 + number)));
    }
}

static void a_reader_that_dies_gives_a_message(void **)
{
    g_autoptr(qs_tensor) samples = test_small_samples();

    write_file(LIST(struct stored, {"x", samples}));
    g_autoptr(qs_graph) model = test_small_model();
    /* Hashing would leave the samples in the cache. */
    g_autoptr(qs_dataset) dataset =
        qs_dataset_open("data.h5", model, &(struct qs_data_options){.unhashed = true}, &test_error);
    assert_ok(dataset != nullptr);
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
        test_in_folder(classes_that_take_turns_are_all_chosen),
        test_in_folder(the_hash_covers_all_that_is_used),
        test_in_folder(the_hash_is_of_samples_and_labels_alone),
        test_in_folder(changes_in_a_folder_are_noticed),
        test_in_folder(padding_masks_are_recognised),
        test_in_folder(samples_have_their_own_shapes_and_names),
        test_in_folder(a_reader_that_dies_gives_a_message),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
