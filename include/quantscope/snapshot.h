/* Work saved in one HDF5 file. Errors name the file. */
#ifndef QUANTSCOPE_SNAPSHOT_H
#define QUANTSCOPE_SNAPSHOT_H

#include <jansson.h>

#include "quantscope/metrics.h"

struct qs_snapshot {
    struct qs_quantized *quantized; /* at any stage of its work */
    struct qs_metrics *metrics;     /* or nullptr */
    json_t *session; /* an object of the caller's: policy text, data, options, history... */
    /* Further arrays of the caller's, such as an optimiser's state: names (char *) to
     * struct qs_tensor *. nullptr if there are none. */
    GHashTable *tensors;
    char *release; /* the version that wrote the file; not read when saving */
};

/* Atomic. Borrows the parts, of which only the quantizer is needed. */
[[nodiscard]] int qs_snapshot_save(const struct qs_snapshot *snapshot, const char *path,
                                   struct qs_error *err);
/* The work as it was saved, or an error if any of it is damaged. `session` is never nullptr. */
[[nodiscard]] struct qs_snapshot *qs_snapshot_load(const char *path, struct qs_error *err);
/* For a loaded snapshot. To keep a part, take it and leave nullptr in its place. */
void qs_snapshot_free(struct qs_snapshot *snapshot);
typedef struct qs_snapshot qs_snapshot;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_snapshot, qs_snapshot_free)

#endif
