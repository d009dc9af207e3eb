#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

constexpr int MAGIC_SIZE = 8;

int qs_file_open(const char *path, size_t *size, struct qs_error *err)
{
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat status;

    if (fd < 0)
        return qs_error_set(err, "%s", g_strerror(errno));
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode)) {
        close(fd);
        return qs_error_set(err, "not a regular file");
    }
    *size = (size_t)status.st_size;
    return fd;
}

int qs_file_read(int fd, void *to, size_t size, size_t offset, struct qs_error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));

        if (got == 0)
            return qs_error_set(err, "the file is cut short");
        if (got < 0 && errno != EINTR)
            return qs_error_set(err, "%s", g_strerror(errno));
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

static bool has_magic(int fd, size_t offset, const char *magic)
{
    char bytes[MAGIC_SIZE] = {};

    return pread(fd, bytes, sizeof bytes, (off_t)offset) > 0 &&
           memcmp(bytes, magic, strlen(magic)) == 0;
}

static enum qs_container container_of(int fd, size_t size)
{
    if (has_magic(fd, 0, "PK\3\4") || has_magic(fd, 0, "PK\5\6"))
        return QS_CONTAINER_ZIP;
    if (has_magic(fd, 0, "\223NUMPY"))
        return QS_CONTAINER_NPY;
    /* HDF5 may follow a user block of 512, 1024, 2048... bytes, as in MATLAB's files. */
    for (size_t offset = 0; offset < size; offset = MAX(2 * offset, 512))
        if (has_magic(fd, offset, "\211HDF\r\n\032\n"))
            return QS_CONTAINER_HDF5;
    return QS_CONTAINER_OTHER;
}

int qs_file_container(const char *path, struct qs_error *err)
{
    size_t size = 0;
    int result;

    if (g_file_test(path, G_FILE_TEST_IS_DIR))
        return QS_CONTAINER_FOLDER;
    int fd = qs_file_open(path, &size, err);
    if (fd < 0)
        return -1;
    if (size == 0)
        result = qs_error_set(err, "the file is empty");
    else if (has_magic(fd, 0, "version ") && has_magic(fd, strlen("version https://"), "git-lfs"))
        result = qs_error_set(err, "this is only a Git LFS pointer; fetch it with 'git lfs pull'");
    else
        result = (int)container_of(fd, size);
    close(fd);
    return result;
}

zip_t *qs_zip_open(const char *path, struct qs_error *err)
{
    int code = 0;
    zip_t *zip = zip_open(path, ZIP_RDONLY, &code);
    zip_error_t problem;

    if (!zip) {
        zip_error_init_with_code(&problem, code);
        qs_error_set(err, "damaged or cut zip archive (%s)", zip_error_strerror(&problem));
        zip_error_fini(&problem);
    }
    return zip;
}

int qs_zip_read(zip_file_t *member, void *to, size_t size, struct qs_error *err)
{
    zip_int64_t got = zip_fread(member, to, size);

    if (got == (zip_int64_t)size)
        return 0;
    return qs_error_set(err, "damaged zip archive (%s)",
                        got < 0 ? zip_file_strerror(member) : "a member is cut short");
}

int qs_zip_read_end(zip_file_t *member, struct qs_error *err)
{
    char byte;

    if (zip_fread(member, &byte, 1) != 0)
        return qs_error_set(err, "damaged zip archive (a member fails its checksum)");
    return 0;
}

char *qs_zip_load(zip_t *zip, const char *name, size_t limit, size_t *size, struct qs_error *err)
{
    g_autoptr(zip_file_t) member = zip_fopen(zip, name, 0);
    zip_stat_t status;

    if (!member || zip_stat(zip, name, 0, &status) < 0) {
        qs_error_set(err, "cannot read %s: %s", name, zip_strerror(zip));
        return nullptr;
    }
    if (status.size > limit) {
        qs_error_set(err, "%s is past the limit of %zu MiB", name, limit >> 20);
        return nullptr;
    }
    g_autofree char *bytes = qs_alloc(status.size + 1, 1, err);
    if (!bytes || qs_zip_read(member, bytes, status.size, err) < 0 ||
        qs_zip_read_end(member, err) < 0)
        return nullptr;
    bytes[status.size] = '\0';
    *size = status.size;
    return g_steal_pointer(&bytes);
}
