/* Filling and reading the histograms of quantscope/statistics.h. */
#pragma once

#include "quantscope/statistics.h"

/* The `top` of a histogram that has seen nothing: its bins start at the smallest normal float. */
constexpr int QS_LOWEST_TOP = QS_OCTAVES - 126;

/* Adds finite values, of which `peak` is the largest magnitude. */
void qs_histogram_add(struct qs_histogram *histogram, const float *values, size_t count,
                      float peak);
void qs_histogram_merge(struct qs_histogram *into, const struct qs_histogram *from);
/* Moves the bins up so that they reach 2^top. */
void qs_histogram_raise(struct qs_histogram *histogram, int32_t top);
/* The bin that a magnitude falls in, or QS_BINS if it is above them all. */
size_t qs_histogram_bin(const struct qs_histogram *histogram, double magnitude);

/* The bits of the largest magnitude, which order as the magnitudes do, with NaN above infinity. */
uint32_t qs_peak_bits(const float *values, size_t count);
/* The same as a number, for one of the `rows` samples that make up a tensor. */
float qs_sample_peak(const struct qs_tensor *tensor, size_t row, size_t rows);
