/* How libhdf5 reaches the disk. After a failed write the library cannot close a file, and keeps its
 * memory and descriptor for good. So this driver hides failures from it, and tells the caller. */
#pragma once

#include <hdf5.h>

struct qs_h5_target {
    int fd;      /* of an empty file */
    int failure; /* the errno of the first failure, or 0 */
};

/* Makes a file access list use `target`, which must outlive the file. Needs the library's lock. */
herr_t qs_h5_use_target(hid_t access, struct qs_h5_target *target);
