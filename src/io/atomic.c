#include "io/atomic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

constexpr int MAX_LINKS = 40;
#define PREFIX ".quantscope-"
#define SUFFIX ".part"

static int fail(const char *path, struct qs_error *err)
{
    return qs_error_set(err, "cannot write %s: %s", path, g_strerror(errno));
}

/* Unlike realpath, this also follows a link to a file that is not there yet. */
static char *follow_links(const char *path)
{
    char *target = g_strdup(path);

    for (int depth = 0; depth < MAX_LINKS; depth++) {
        g_autofree char *link = g_file_read_link(target, nullptr);
        g_autofree char *folder = g_path_get_dirname(target);

        if (!link)
            break;
        g_free(target);
        target =
            g_path_is_absolute(link) ? g_strdup(link) : g_build_filename(folder, link, nullptr);
    }
    return target;
}

/* A writer locks its temporary, so one without a lock was left by a process that was killed. */
static void remove_abandoned(const char *folder)
{
    g_autoptr(GDir) entries = g_dir_open(folder, 0, nullptr);
    const char *name;

    while (entries && (name = g_dir_read_name(entries))) {
        if (!g_pattern_match_simple(PREFIX "??????" SUFFIX, name))
            continue;

        g_autofree char *path = g_build_filename(folder, name, nullptr);
        int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

        if (fd < 0)
            continue;
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlink(path);
        close(fd);
    }
}

/* Another writer may take the new file for litter before it is locked; then it is made again. */
static int create_locked(struct qs_atomic *file, const char *folder, int mode)
{
    for (;;) {
        g_autofree char *name = g_build_filename(folder, PREFIX "XXXXXX" SUFFIX, nullptr);

        file->fd = g_mkstemp_full(name, O_RDWR | O_CLOEXEC, mode);
        if (file->fd < 0)
            return -1;
        flock(file->fd, LOCK_EX);
        if (access(name, F_OK) == 0 || errno != ENOENT) {
            file->temporary = g_steal_pointer(&name);
            return 0;
        }
        close(file->fd);
    }
}

static int open_temporary(struct qs_atomic *file, struct qs_error *err)
{
    g_autofree char *folder = g_path_get_dirname(file->target);
    struct stat old;
    bool exists = stat(file->target, &old) == 0;

    if (exists && !S_ISREG(old.st_mode))
        return qs_error_set(err, "cannot write %s: it is %s", file->path,
                            S_ISDIR(old.st_mode) ? "a folder" : "not a regular file");
    if (exists ? access(file->target, W_OK) < 0 : errno != ENOENT)
        return fail(file->path, err);
    remove_abandoned(folder);
    if (create_locked(file, folder, exists ? 0600 : 0666) < 0)
        return fail(file->path, err);
    /* Some file systems have no permissions, and can still hold the file. */
    if (exists)
        fchmod(file->fd, old.st_mode & 0777);
    return 0;
}

struct qs_atomic *qs_atomic_begin(const char *path, struct qs_error *err)
{
    g_autoptr(qs_atomic) file = g_new(struct qs_atomic, 1);

    *file = (struct qs_atomic){.path = g_strdup(path), .target = follow_links(path), .fd = -1};
    return open_temporary(file, err) < 0 ? nullptr : g_steal_pointer(&file);
}

int qs_atomic_append(struct qs_atomic *file, const void *data, size_t size, struct qs_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file->fd, (const char *)data + done, size - done);

        if (written < 0 && errno != EINTR)
            return fail(file->path, err);
        done += (size_t)MAX(written, 0);
    }
    return 0;
}

int qs_atomic_commit(struct qs_atomic *file, struct qs_error *err)
{
    g_autofree char *folder = g_path_get_dirname(file->target);

    if (fsync(file->fd) < 0 || rename(file->temporary, file->target) < 0)
        return fail(file->path, err);
    g_clear_pointer(&file->temporary, g_free);
    /* The new file is in place, so a folder that cannot be synced is no failure. */
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    return 0;
}

void qs_atomic_free(struct qs_atomic *file)
{
    if (!file)
        return;
    if (file->temporary)
        unlink(file->temporary);
    if (file->fd >= 0)
        close(file->fd);
    g_free(file->temporary);
    g_free(file->target);
    g_free(file->path);
    g_free(file);
}

static int write_stream(const char *path, const void *data, size_t size, struct qs_error *err)
{
    g_autoptr(qs_atomic) stream = g_new0(struct qs_atomic, 1);

    stream->path = g_strdup(path);
    stream->fd = open(path, O_WRONLY | O_CLOEXEC);
    return stream->fd < 0 ? fail(path, err) : qs_atomic_append(stream, data, size, err);
}

int qs_atomic_write(const char *path, const void *data, size_t size, struct qs_error *err)
{
    struct stat status;

    if (stat(path, &status) == 0 && (S_ISCHR(status.st_mode) || S_ISFIFO(status.st_mode)))
        return write_stream(path, data, size, err);
    g_autoptr(qs_atomic) file = qs_atomic_begin(path, err);
    if (!file || qs_atomic_append(file, data, size, err) < 0)
        return -1;
    return qs_atomic_commit(file, err);
}
