/* The files that an experiment has read, and those that it may write. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "experiment/state.h"

void qs_files_clear(struct qs_files *files)
{
    g_free(files->opened_path);
    g_free(files->snapshot_path);
    g_free(files->kept_path);
    g_hash_table_unref(files->inputs);
}

void qs_experiment_set_snapshot_path(struct qs_experiment *experiment, const char *path)
{
    char *copy = g_strdup(path);

    g_free(experiment->files.snapshot_path);
    experiment->files.snapshot_path = copy;
}

char *qs_experiment_name(const struct qs_experiment *experiment)
{
    const char *original = qs_text_at(experiment->history.start, "model");
    g_autofree char *name =
        g_path_get_basename(original ? original : experiment->files.opened_path);
    char *extension = strrchr(name, '.');

    if (extension && extension != name)
        *extension = '\0';
    return g_utf8_make_valid(name, -1);
}

void qs_experiment_protect(struct qs_experiment *experiment, const char *path)
{
    g_autofree char *file = path ? qs_data_file(path) : nullptr;

    if (file)
        g_hash_table_add(experiment->files.inputs, g_canonicalize_filename(file, nullptr));
}

int qs_output_check(const char *path, const char *input, struct qs_error *err)
{
    g_autofree char *folder = g_path_get_dirname(path);
    struct stat output;
    struct stat other;

    if (!qs_writes_files())
        return 0;
    if (!*path)
        return qs_error_set(err, "the path to write to is empty");
    if (stat(path, &output) == 0) {
        if (S_ISDIR(output.st_mode))
            return qs_error_set(err, "cannot write %s: it is a folder", path);
        if (!S_ISREG(output.st_mode))
            return 0;
        if (input && stat(input, &other) == 0 && other.st_dev == output.st_dev &&
            other.st_ino == output.st_ino)
            return qs_error_set(err, "will not write %s: it is one of the inputs", path);
        if (access(path, W_OK) < 0)
            return qs_error_set(err, "cannot write %s: %s", path, g_strerror(errno));
    } else if (errno != ENOENT) {
        return qs_error_set(err, "cannot write %s: %s", path, g_strerror(errno));
    }
    if (access(folder, W_OK | X_OK) < 0)
        return qs_error_set(err, "cannot write %s: %s: %s", path, folder, g_strerror(errno));
    return 0;
}

int qs_experiment_check_output(const struct qs_experiment *experiment, const char *path,
                               bool is_snapshot, struct qs_error *err)
{
    g_autofree void **inputs = g_hash_table_get_keys_as_array(experiment->files.inputs, nullptr);

    for (void **input = inputs; *input; input++)
        if (qs_output_check(path, *input, err) < 0)
            return -1;
    if (is_snapshot)
        return qs_output_check(path, nullptr, err);
    if (qs_output_check(path, experiment->files.opened_path, err) < 0)
        return -1;
    return qs_output_check(path, experiment->files.snapshot_path, err);
}
