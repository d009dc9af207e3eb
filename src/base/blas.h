/* OpenBLAS maps a buffer for each thread on first use, and tries for ever if it cannot. */
#pragma once

#include "quantscope/error.h"

constexpr size_t QS_BLAS_THREAD_BYTES = 144 << 20; /* the buffer of 128 MiB, and a stack */

/* How many threads may be in OpenBLAS at once: its table of buffers has a fixed size. */
int qs_blas_most_threads(void);
/* Has the buffers of so many threads mapped now, or fails for lack of memory. */
[[nodiscard]] int qs_blas_reserve(int threads, struct qs_error *err);
