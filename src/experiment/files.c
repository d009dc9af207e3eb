/* The files that an experiment has read, and those that it may write. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "experiment/state.h"

struct sighting {
    struct stat status; /* zero if there was no file */
    bool own;           /* the experiment read or wrote it */
};

void qs_files_clear(struct qs_files *files)
{
    g_free(files->opened_path);
    g_free(files->snapshot_path);
    g_free(files->kept_path);
    g_hash_table_unref(files->inputs);
    g_hash_table_unref(files->snapshots);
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

bool qs_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

/* The first look at a path is its first sighting. Links are followed, also to a file to come. */
static struct sighting *last_seen(const struct qs_experiment *experiment, const char *path)
{
    g_autofree char *folder = qs_folder_of(path);
    g_autofree char *real_folder = realpath(folder, nullptr);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *key = realpath(path, nullptr);

    if (!key)
        key = g_build_filename(real_folder ? real_folder : folder, name, nullptr);
    struct sighting *seen = g_hash_table_lookup(experiment->files.snapshots, key);
    if (!seen) {
        seen = g_new0(struct sighting, 1);
        stat(path, &seen->status);
        g_hash_table_insert(experiment->files.snapshots, g_steal_pointer(&key), seen);
    }
    return seen;
}

void qs_snapshot_claim(const struct qs_experiment *experiment, const char *path)
{
    struct sighting *seen = last_seen(experiment, path);

    stat(path, &seen->status);
    seen->own = true;
}

bool qs_snapshot_is_own(const struct qs_experiment *experiment, const char *path)
{
    return last_seen(experiment, path)->own;
}

static int check_other_writers(const struct qs_experiment *experiment, const char *path,
                               struct qs_error *err)
{
    const struct sighting *seen = last_seen(experiment, path);
    struct stat now;

    if (!qs_writes_files() || stat(path, &now) < 0 || !S_ISREG(now.st_mode) ||
        qs_same_file(&now, &seen->status))
        return 0;
    return qs_error_set(
        err, "will not replace %s: another run has written it meanwhile; save under another name",
        path);
}

int qs_experiment_check_output(const struct qs_experiment *experiment, const char *path,
                               bool is_snapshot, struct qs_error *err)
{
    g_autofree void **inputs = g_hash_table_get_keys_as_array(experiment->files.inputs, nullptr);

    for (void **input = inputs; *input; input++)
        if (qs_output_check(path, *input, err) < 0)
            return -1;
    if (is_snapshot)
        return qs_output_check(path, nullptr, err) < 0 ? -1
                                                       : check_other_writers(experiment, path, err);
    if (qs_output_check(path, experiment->files.opened_path, err) < 0)
        return -1;
    return qs_output_check(path, experiment->files.snapshot_path, err);
}
