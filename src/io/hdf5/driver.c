#include "io/hdf5/driver.h"

#include <errno.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

struct file {
    H5FD_t base;
    struct qs_h5_target *target;
    haddr_t allocated, written;
};

static H5FD_t *open_file(const char *, unsigned, hid_t access, haddr_t)
{
    struct file *file = g_new0(struct file, 1);

    file->target = *(struct qs_h5_target *const *)H5Pget_driver_info(access);
    return &file->base;
}

static herr_t close_file(H5FD_t *file)
{
    g_free(file);
    return 0;
}

static herr_t query(const H5FD_t *, unsigned long *features)
{
    *features = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_ACCUMULATE_METADATA |
                H5FD_FEAT_AGGREGATE_SMALLDATA;
    return 0;
}

static haddr_t get_allocated(const H5FD_t *file, H5FD_mem_t)
{
    return ((const struct file *)file)->allocated;
}

static herr_t set_allocated(H5FD_t *file, H5FD_mem_t, haddr_t end)
{
    ((struct file *)file)->allocated = end;
    return 0;
}

static haddr_t get_written(const H5FD_t *file, H5FD_mem_t)
{
    return ((const struct file *)file)->written;
}

/* What has not been written yet reads as zeros. */
static herr_t read_bytes(H5FD_t *file, H5FD_mem_t, hid_t, haddr_t address, size_t size, void *to)
{
    struct qs_h5_target *target = ((struct file *)file)->target;

    memset(to, 0, size);
    if (pread(target->fd, to, size, (off_t)address) < 0 && !target->failure)
        target->failure = errno;
    return 0;
}

static herr_t write_bytes(H5FD_t *base, H5FD_mem_t, hid_t, haddr_t address, size_t size,
                          const void *data)
{
    struct file *file = (struct file *)base;
    struct qs_h5_target *target = file->target;

    for (size_t done = 0; done < size && !target->failure;) {
        ssize_t count =
            pwrite(target->fd, (const char *)data + done, size - done, (off_t)(address + done));

        if (count < 0 && errno != EINTR)
            target->failure = errno;
        done += (size_t)MAX(count, 0);
    }
    file->written = MAX(file->written, address + size);
    return 0;
}

static herr_t set_length(H5FD_t *base, hid_t, hbool_t)
{
    struct file *file = (struct file *)base;

    if (!file->target->failure && ftruncate(file->target->fd, (off_t)file->allocated) < 0)
        file->target->failure = errno;
    file->written = file->allocated;
    return 0;
}

herr_t qs_h5_use_target(hid_t access, struct qs_h5_target *target)
{
    static const H5FD_class_t class = {
#if H5_VERSION_GE(1, 14, 0)
        .version = H5FD_CLASS_VERSION,
        .value = H5_VFD_RESERVED,
#endif
        .name = "quantscope",
        .maxaddr = INT64_MAX,
        .fc_degree = H5F_CLOSE_SEMI,
        .fapl_size = sizeof target,
        .open = open_file,
        .close = close_file,
        .query = query,
        .get_eoa = get_allocated,
        .set_eoa = set_allocated,
        .get_eof = get_written,
        .read = read_bytes,
        .write = write_bytes,
        .truncate = set_length,
        .fl_map = H5FD_FLMAP_DICHOTOMY,
    };
    static hid_t driver;

    if (driver <= 0)
        driver = H5FDregister(&class);
    return H5Pset_driver(access, driver, (const void *)&target);
}
