/* Errors. A function that can fail returns -1 or nullptr and leaves one sentence in a qs_error. */
#ifndef QUANTSCOPE_ERROR_H
#define QUANTSCOPE_ERROR_H

#include <glib.h>

struct qs_error {
    bool cancelled; /* the user stopped the work; nothing is wrong */
    char message[2048];
};

/* All three return -1, so that a caller can write `return qs_error_set(...)`. */
int qs_error_set(struct qs_error *err, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Puts "context: " before the message, unless the work was cancelled. */
int qs_error_prefix(struct qs_error *err, const char *format, ...) G_GNUC_PRINTF(2, 3);
int qs_error_cancel(struct qs_error *err);

#endif
