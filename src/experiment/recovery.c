/* Copies of unsaved work, named MODEL-HASH-PID-TIME.h5 in the user's state folder. The hash is of
 * the model's path and content, so work on a model that has been replaced is not offered. */
#include <glib/gstdio.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "experiment/state.h"
#include "experiment/worker/pace.h"

constexpr time_t KEPT_SECONDS = (time_t)30 * 24 * 3600;
/* Long work waits this many times as long as a copy took, and a second at least, for the next. */
constexpr double WORK_PER_COPY = 20;

static char *state_folder(void)
{
    return g_build_filename(g_get_user_state_dir(), "quantscope", nullptr);
}

static char *name_prefix(const struct qs_experiment *experiment)
{
    g_autofree char *base = g_path_get_basename(experiment->files.opened_path);
    g_autofree char *identity =
        g_strconcat(experiment->files.opened_path, experiment->files.model_hash, nullptr);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA1, identity, -1);

    g_strcanon(base, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
    return g_strdup_printf("%.40s-%.8s-", base, hash);
}

static const char *own_path(struct qs_experiment *experiment)
{
    g_autofree char *folder = state_folder();
    g_autofree char *prefix = name_prefix(experiment);

    if (!experiment->files.kept_path)
        experiment->files.kept_path = g_strdup_printf("%s/%s%ld-%" G_GINT64_FORMAT ".h5", folder,
                                                      prefix, (long)getpid(), g_get_real_time());
    g_mkdir_with_parents(folder, 0700);
    return experiment->files.kept_path;
}

static const char *keep(struct qs_experiment *experiment)
{
    struct qs_error err;

    if (experiment->files.changes == experiment->files.saved_changes || !qs_writes_files())
        return nullptr;
    if (experiment->files.changes != experiment->files.kept_changes &&
        qs_session_save(experiment, own_path(experiment), &err) < 0) {
        qs_host_say(&experiment->host, QS_WARNING, "cannot keep a copy of the unsaved work: %s",
                    err.message);
        return nullptr;
    }
    experiment->files.kept_changes = experiment->files.changes;
    return experiment->files.kept_path;
}

const char *qs_experiment_keep(struct qs_experiment *experiment)
{
    experiment->files.kept_for_good = true;
    return keep(experiment);
}

void qs_experiment_rescue(struct qs_experiment *experiment)
{
    const char *kept = qs_experiment_keep(experiment);

    if (kept)
        qs_host_say(&experiment->host, QS_WARNING,
                    "the work so far is kept in %s; give that in place of the model to go on",
                    kept);
}

void qs_recovery_keep_up(struct qs_experiment *experiment)
{
    double start = qs_now();

    if (start < experiment->files.next_keep)
        return;
    if (experiment->files.next_keep > 0 && !keep(experiment))
        experiment->files.next_keep = INFINITY;
    else
        experiment->files.next_keep = qs_now() + MAX(1, WORK_PER_COPY * (qs_now() - start));
}

void qs_recovery_drop(struct qs_experiment *experiment)
{
    if (experiment->files.kept_path)
        g_unlink(experiment->files.kept_path);
    experiment->files.kept_changes = 0;
}

static bool writer_has_ended(const char *name_after_prefix)
{
    pid_t pid = (pid_t)g_ascii_strtoll(name_after_prefix, nullptr, 10);

    return pid > 0 && (pid == getpid() || kill(pid, 0) < 0);
}

char *qs_recovery_find(const struct qs_experiment *experiment)
{
    g_autofree char *folder = state_folder();
    g_autofree char *prefix = name_prefix(experiment);
    g_autoptr(GDir) listing = g_dir_open(folder, 0, nullptr);
    time_t newest = time(nullptr) - KEPT_SECONDS;
    char *found = nullptr;
    const char *name;

    while (listing && (name = g_dir_read_name(listing))) {
        g_autofree char *path = g_build_filename(folder, name, nullptr);
        GStatBuf status;

        if (!g_str_has_prefix(name, prefix) || !g_str_has_suffix(name, ".h5") ||
            !writer_has_ended(name + strlen(prefix)) ||
            g_strcmp0(path, experiment->files.kept_path) == 0 || g_stat(path, &status) < 0 ||
            status.st_mtime < newest)
            continue;
        newest = status.st_mtime;
        g_free(found);
        found = g_steal_pointer(&path);
    }
    return found;
}

int qs_recovery_restore(struct qs_experiment *experiment, struct qs_error *err)
{
    g_autofree char *path = qs_recovery_find(experiment);

    if (!path)
        return qs_error_set(err, "no earlier run left unsaved work on this model");
    if (qs_session_load(experiment, path, err) < 0)
        return -1;
    qs_data_reopen(experiment);
    experiment->files.kept_for_good = true;
    if (g_rename(path, own_path(experiment)) == 0)
        experiment->files.kept_changes = experiment->files.changes;
    qs_host_say(&experiment->host, QS_NOTE, "recovered the unsaved work; save it to keep it");
    return 0;
}
