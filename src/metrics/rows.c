/* Matching the rows of two lists, such as detections, which near ties put in different orders. */
#include <math.h>
#include <string.h>

#include "quantscope/metric.h"

constexpr size_t MOST_WORK = 100'000'000; /* past this, rows are taken in their order */
constexpr size_t DOUBTFUL_PART = 10; /* the last rows of a list of fixed length may fall off it */

/* A column counts by its spread, so that boxes and scores have an equal say. */
static void weigh_columns(const float *rows, size_t count, size_t width, float *weights)
{
    for (size_t k = 0; k < width; k++) {
        double sum = 0;
        double squares = 0;

        for (size_t i = 0; i < count; i++) {
            sum += rows[i * width + k];
            squares += (double)rows[i * width + k] * rows[i * width + k];
        }
        weights[k] =
            (float)(1 / fmax(sqrt(fmax(squares - sum * sum / (double)count, 0) + 0.01 * squares),
                             1e-20));
    }
}

static size_t nearest_row(const float *row, const float *rows, const bool *taken, size_t count,
                          size_t width, const float *weights)
{
    size_t best = count;
    float least = INFINITY;

    for (size_t i = 0; i < count; i++) {
        float distance = 0;

        for (size_t k = 0; k < width; k++)
            distance += weights[k] * fabsf(rows[i * width + k] - row[k]);
        if (!taken[i] && (best == count || distance < least)) {
            least = distance;
            best = i;
        }
    }
    return best;
}

void qs_match_rows(float *exact, size_t count, const float *actual, size_t actual_count,
                   size_t width, float *matched)
{
    bool searches = width > 1 && count * actual_count * width <= MOST_WORK;
    size_t sure = searches && count == actual_count ? count - count / DOUBTFUL_PART : count;
    g_autofree float *weights = g_new(float, width);
    g_autofree bool *taken = g_new0(bool, actual_count + 1);

    weigh_columns(exact, count, width, weights);
    memset(matched, 0, count * width * sizeof *matched);
    memset(exact + sure * width, 0, (count - sure) * width * sizeof *exact);
    for (size_t i = 0; i < MIN(sure, actual_count); i++) {
        size_t other =
            searches ? nearest_row(exact + i * width, actual, taken, actual_count, width, weights)
                     : i;

        taken[other] = true;
        memcpy(matched + i * width, actual + other * width, width * sizeof *matched);
    }
}
