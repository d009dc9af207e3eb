/* What the two users of libhdf5 share: the writer, and the child process that reads. */
#pragma once

#include <hdf5.h>

#include "base/element.h"

/* Held around every call into the library and around fork, so that a child never inherits the
 * library in the middle of a call. */
void qs_h5_lock(void);
void qs_h5_unlock(void);
/* Starts the library, and keeps it from printing on this thread. */
void qs_h5_prepare(void);

/* A type to be closed; float16 and bool are as h5py writes them. */
hid_t qs_h5_type(enum qs_element element);

/* The innermost cause of the last failed call. */
struct qs_h5_cause {
    bool not_found;
    char text[256];
};

struct qs_h5_cause qs_h5_cause(void);
