/* OpenBLAS maps a buffer for each thread on first use, and tries for ever if it cannot. */
#pragma once

#include "quantscope/error.h"

/* Has the buffers of so many threads mapped now, or fails for lack of memory. */
[[nodiscard]] int qs_blas_reserve(int threads, struct qs_error *err);
