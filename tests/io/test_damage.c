/* Cut and damaged copies of real files must open or give a message. $QS_DAMAGE_COPIES sets how many
 * are tried of each. */
#include <string.h>

#include "base/random.h"
#include "io/file.h"
#include "io/files.h"
#include "io/json.h"
#include "quantscope/dataset.h"
#include "quantscope/model.h"

static size_t copies(void)
{
    const char *text = g_getenv("QS_DAMAGE_COPIES");

    return text ? g_ascii_strtoull(text, nullptr, 10) : 40;
}

/* Half of the changes fall near the start, where most of the structure is. */
static void write_damaged(const char *original, uint64_t seed, const char *copy)
{
    uint64_t random = qs_random_stream(seed, g_str_hash(copy));
    g_autofree char *bytes = nullptr;
    size_t size = 0;

    assert_true(g_file_get_contents(original, &bytes, &size, nullptr));
    for (uint64_t changes = seed % 5; changes > 0; changes--) {
        size_t at = qs_random_next(&random) % (seed % 2 ? size : MIN(size, 8192));
        size_t length = seed % 3 ? 1 : MIN(size - at, 8);

        memset(bytes + at, seed % 4 ? (int)(qs_random_next(&random) & 0xff) : 0xff, length);
    }
    if (seed % 5 == 0)
        size = qs_random_next(&random) % size;
    assert_true(g_file_set_contents_full(copy, bytes, (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT,
                                         0600, nullptr));
}

/* `try` gives false if the copy is refused. */
static void try_copies(const char *original, bool (*try)(const char *path))
{
    g_autofree char *copy = g_path_get_basename(original);
    size_t refused = 0;

    for (uint64_t seed = 0; seed < copies(); seed++) {
        write_damaged(original, seed, copy);
        if (!try(copy)) {
            assert_mentions(test_error.message, copy);
            refused++;
        }
    }
    assert_true(refused > 0);
    assert_int_equal(remove(copy), 0);
}

static void try_fixture(const char *name, bool (*try)(const char *path))
{
    g_autofree char *path = test_fixture(name);

    try_copies(path, try);
}

static bool try_model(const char *path)
{
    g_autoptr(qs_graph) graph = qs_model_read(path, &test_error);

    return graph != nullptr;
}

static bool try_data(const char *path)
{
    g_autoptr(qs_graph) model = test_small_model();
    g_autoptr(qs_dataset) dataset =
        qs_dataset_open(path, model, &(struct qs_data_options){.samples = 24}, &test_error);
    g_autoptr(qs_tensor) samples = test_small_samples();

    return dataset && dataset->source.read(&dataset->source, 0, dataset->source.count, &samples,
                                           &test_error) == 0;
}

static bool try_image(G_GNUC_UNUSED const char *path)
{
    return try_data(".");
}

static bool try_snapshot(const char *path)
{
    g_autoptr(qs_snapshot) damaged = qs_snapshot_load(path, &test_error);

    if (damaged) {
        g_autofree char *fixture = test_fixture(path);
        g_autoptr(qs_snapshot) original = qs_snapshot_load(fixture, &test_error);
        json_auto_t *expected = test_snapshot_checksums(original);
        json_auto_t *actual = test_snapshot_checksums(damaged);

        assert_true(json_equal(expected, actual));
    }
    return damaged != nullptr;
}

static void models(G_GNUC_UNUSED void **state)
{
    try_fixture("model-v1.h5", try_model);
    try_fixture("keras2.h5", try_model);
    try_fixture("keras3.keras", try_model);
}

static void models_saved_by_others(G_GNUC_UNUSED void **state)
{
    g_autofree char *path = test_shared_path("models/keras/mnist-keras3.h5");

    try_copies(path, try_model);
}

static void snapshots_are_refused_or_right(G_GNUC_UNUSED void **state)
{
    try_fixture("snapshot-v1.h5", try_snapshot);
}

static void data(G_GNUC_UNUSED void **state)
{
    try_fixture("samples.h5", try_data);
    try_fixture("samples.npz", try_data);
    try_fixture("samples.npy", try_data);
    try_fixture("images/turned.jpg", try_image);
    try_fixture("images/palette.png", try_image);
}

static void gather_containers(json_t *json, GPtrArray *containers)
{
    const char *key;
    json_t *member;

    if (json_array_size(json) + json_object_size(json) > 0)
        g_ptr_array_add(containers, json);
    for (size_t i = 0; i < json_array_size(json); i++)
        gather_containers(json_array_get(json, i), containers);
    json_object_foreach (json, key, member)
        if (!g_str_has_suffix(key, "initializer") && strcmp(key, "dtype") != 0)
            gather_containers(member, containers);
}

/* Changed bytes seldom leave valid JSON, so this replaces one whole value. */
static void change_json(json_t *json, uint64_t *random)
{
    json_auto_t *values =
        json_loads("[null, true, 0, -1, 1, 2, 3, 9, 268435456, 9007199254740993, 0.5, "
                   "\"same\", [], [0], [-7, 1, 2, 3], {}, {\"tensor\": 9999}]",
                   0, nullptr);
    json_t *value = json_array_get(values, qs_random_next(random) % json_array_size(values));
    g_autoptr(GPtrArray) containers = g_ptr_array_new();
    void *member;

    gather_containers(json, containers);
    json_t *container = containers->pdata[qs_random_next(random) % containers->len];
    size_t place =
        qs_random_next(random) % (json_array_size(container) + json_object_size(container));
    if (json_is_array(container)) {
        json_array_set(container, place, value);
        return;
    }
    for (member = json_object_iter(container); place > 0; place--)
        member = json_object_iter_next(container, member);
    json_object_iter_set(container, member, value);
}

static void change_config(const char *path, uint64_t seed)
{
    zip_t *zip = zip_open(path, 0, nullptr);
    size_t size;
    g_autofree char *before = qs_zip_load(zip, "config.json", QS_MAX_TEXT, &size, &test_error);
    json_auto_t *config = qs_json_parse(before, &test_error);

    change_json(config, &seed);
    g_autofree char *after = json_dumps(config, 0);
    zip_file_add(zip, "config.json", zip_source_buffer(zip, after, strlen(after), 0),
                 ZIP_FL_OVERWRITE);
    assert_int_equal(zip_close(zip), 0);
}

static void keras_configurations(G_GNUC_UNUSED void **state)
{
    g_autofree char *path = test_fixture("keras3.keras");
    g_autofree char *bytes = nullptr;
    size_t refused = 0;
    size_t size = 0;

    assert_true(g_file_get_contents(path, &bytes, &size, nullptr));
    for (uint64_t seed = 0; seed < 3 * copies(); seed++) {
        assert_true(g_file_set_contents_full("copy", bytes, (gssize)size,
                                             G_FILE_SET_CONTENTS_CONSISTENT, 0600, nullptr));
        change_config("copy", seed);
        refused += !try_model("copy");
    }
    assert_in_range(refused, 1, 3 * copies() - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(models),
        test_in_folder(models_saved_by_others),
        test_in_folder(snapshots_are_refused_or_right),
        test_in_folder(data),
        test_in_folder(keras_configurations),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
