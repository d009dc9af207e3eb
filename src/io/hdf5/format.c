#include "io/hdf5/format.h"

#include <string.h>

/* Version 2 of a snapshot adds number formats and settings for tensors. In version 1 these are
 * missing, which reads as integers and none. */
static int32_t version_of(const char *format)
{
    return strcmp(format, QS_FORMAT_SNAPSHOT) == 0 ? 2 : 1;
}

void qs_format_mark(struct qs_h5_writer *writer, const char *format)
{
    qs_h5_set_text(writer, "/", "format", format);
    qs_h5_set_number(writer, "/", "version", QS_I32, &(int32_t){version_of(format)});
}

int qs_format_check(struct qs_h5_reader *reader, const char *format, struct qs_error *err)
{
    g_autofree char *found = qs_h5_read_text(reader, "/", "format", err);

    if (!found || strcmp(found, format) != 0)
        return qs_error_set(err, "not a %s file", format);
    g_autoptr(qs_tensor) version = qs_h5_read_tensor(reader, "/", "version", err);
    if (!version)
        return -1;
    if (qs_tensor_count(version) != 1 || !(qs_tensor_get(version, 0) >= 1))
        return qs_error_set(err, "the attribute 'version' must be a number from 1 up");
    if (qs_tensor_get(version, 0) > version_of(format))
        return qs_error_set(err,
                            "it comes from a newer quantscope (format version %.0f; this release "
                            "reads up to %d): upgrade to open it",
                            qs_tensor_get(version, 0), version_of(format));
    return 0;
}
