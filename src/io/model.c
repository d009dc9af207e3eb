/* Telling files apart, and models from any of them. */
#include "quantscope/model.h"

#include <string.h>

#include "io/file.h"
#include "io/hdf5/format.h"
#include "io/keras/keras.h"
#include "quantscope/dataset.h"
#include "quantscope/onnx.h"
#include "quantscope/rewrite.h"

struct opened {
    enum qs_file_kind kind;
    struct qs_h5_reader *reader; /* if it is HDF5 */
    zip_t *zip;                  /* if it is a zip archive */
};

static void close_opened(struct opened *file)
{
    qs_h5_close(file->reader);
    g_clear_pointer(&file->zip, zip_discard);
}

typedef struct opened opened;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(opened, close_opened)

const char *qs_file_kind_name(enum qs_file_kind kind)
{
    static const char *const names[] = {
        [QS_FILE_MODEL] = "model", [QS_FILE_SNAPSHOT] = "snapshot", [QS_FILE_KERAS] = "keras",
        [QS_FILE_ONNX] = "onnx",   [QS_FILE_ARRAYS] = "arrays",     [QS_FILE_IMAGES] = "images",
    };

    return names[kind];
}

static int identify_hdf5(struct opened *file, struct qs_error *err)
{
    g_autofree char *format = nullptr;
    struct qs_h5_info info;

    if (qs_h5_describe(file->reader, "/", "format", &info, err) < 0)
        return -1;
    if (info.kind == QS_H5_TEXT && !(format = qs_h5_read_text(file->reader, "/", "format", err)))
        return -1;
    if (g_strcmp0(format, QS_FORMAT_MODEL) == 0)
        file->kind = QS_FILE_MODEL;
    else if (g_strcmp0(format, QS_FORMAT_SNAPSHOT) == 0)
        file->kind = QS_FILE_SNAPSHOT;
    else
        file->kind = qs_keras_is_hdf5(file->reader) ? QS_FILE_KERAS : QS_FILE_ARRAYS;
    return 0;
}

static int identify_zip(struct opened *file, struct qs_error *err)
{
    const char *first = zip_get_name(file->zip, 0, 0);

    if (zip_name_locate(file->zip, "data.pkl", ZIP_FL_NODIR) >= 0)
        return qs_error_set(err, "this is a PyTorch file; export the model with torch.onnx.export");
    file->kind = !(first && g_str_has_suffix(first, ".npy")) && qs_keras_is_zip(file->zip)
                     ? QS_FILE_KERAS
                     : QS_FILE_ARRAYS;
    return 0;
}

static int open_file(const char *path, struct opened *file, struct qs_error *err)
{
    switch (qs_file_container(path, err)) {
    case QS_CONTAINER_FOLDER:
        file->kind = QS_FILE_IMAGES;
        return 0;
    case QS_CONTAINER_NPY:
        file->kind = QS_FILE_ARRAYS;
        return 0;
    case QS_CONTAINER_HDF5:
        file->reader = qs_h5_open(path, err);
        return file->reader ? identify_hdf5(file, err) : -1;
    case QS_CONTAINER_ZIP:
        file->zip = qs_zip_open(path, err);
        return file->zip ? identify_zip(file, err) : -1;
    case QS_CONTAINER_OTHER:
        /* ONNX has no signature, so its reader has the last word. */
        file->kind = QS_FILE_ONNX;
        return 0;
    default:
        return -1;
    }
}

int qs_file_identify(const char *path, enum qs_file_kind *kind, struct qs_error *err)
{
    g_autofree char *name = qs_data_file(path);
    g_auto(opened) file = {};

    if (open_file(name, &file, err) < 0)
        return qs_error_prefix(err, "%s", name);
    *kind = strcmp(name, path) != 0 && file.reader ? QS_FILE_ARRAYS : file.kind;
    return 0;
}

static struct qs_graph *read_own(const struct opened *file, struct qs_error *err)
{
    g_autoptr(GHashTable) loaded = qs_loaded_tensors_new();
    bool is_snapshot = file->kind == QS_FILE_SNAPSHOT;

    if (qs_format_check(file->reader, is_snapshot ? QS_FORMAT_SNAPSHOT : QS_FORMAT_MODEL, err) <
            0 ||
        (is_snapshot && qs_h5_require_checksums(file->reader, err) < 0))
        return nullptr;
    return qs_graph_load(file->reader, QS_H5_GRAPH, loaded, err);
}

static struct qs_graph *read_graph(const struct opened *file, struct qs_error *err)
{
    if (file->kind == QS_FILE_MODEL || file->kind == QS_FILE_SNAPSHOT)
        return read_own(file, err);
    if (file->kind == QS_FILE_KERAS)
        return file->zip ? qs_keras_read_zip(file->zip, err)
                         : qs_keras_read_hdf5(file->reader, err);
    if (file->kind == QS_FILE_IMAGES)
        qs_error_set(err, "this is a folder, not a model; a model is an ONNX, Keras or HDF5 file");
    else
        qs_error_set(err,
                     "this file holds data, not a model; the model comes first, then the data");
    return nullptr;
}

struct qs_graph *qs_model_read(const char *path, struct qs_error *err)
{
    g_autoptr(qs_graph) graph = nullptr;
    g_auto(opened) file = {};

    if (open_file(path, &file, err) == 0) {
        if (file.kind == QS_FILE_ONNX)
            return qs_onnx_read(path, err);
        graph = read_graph(&file, err);
    }
    if (!graph || qs_graph_simplify(graph, err) < 0) {
        qs_error_prefix(err, "%s", path);
        return nullptr;
    }
    return g_steal_pointer(&graph);
}

int qs_model_write(const struct qs_graph *graph, const char *path, struct qs_error *err)
{
    g_autoptr(qs_h5_writer) writer = qs_h5_create(path, err);
    g_autoptr(GHashTable) stored = qs_stored_tensors_new();

    if (!writer)
        return -1;
    qs_format_mark(writer, QS_FORMAT_MODEL);
    qs_graph_store(writer, QS_H5_GRAPH, graph, stored);
    return qs_h5_finish(writer, err);
}
