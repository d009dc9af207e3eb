/* Bit allocation for mixed precision: the order in which layers are best given more bits.
 *
 * The errors that layers cause at the output are taken to add up. From the fewest bits everywhere,
 * each step widens or skips the one layer that buys the most error for its bytes. So the plan after
 * any number of steps is a point on the front of size against error. */
#pragma once

#include "analysis/study.h"

/* Choice c is QS_FEWEST_BITS + c bits, and the last is to skip the layer. */
constexpr int QS_FEWEST_BITS = 2;
constexpr int QS_SKIP_CHOICE = 7;
constexpr int QS_CHOICES = 8;

struct qs_cost {
    size_t bytes;
    double noise; /* predicted, over signal */
};

struct qs_upgrade {
    size_t layer;
    unsigned char choice;
};

struct qs_allocation {
    size_t layer_count;
    bool *open;                          /* for each layer: the search may decide it */
    struct qs_cost (*costs)[QS_CHOICES]; /* for each layer */
    GArray *steps;
    GArray *points; /* the qs_cost of the model after each number of steps, from none */
};

/* `trial` is left with another plan. */
[[nodiscard]] int qs_allocation_build(struct qs_allocation *allocation,
                                      const struct qs_study *study, struct qs_fitter *fitter,
                                      struct qs_quantized *trial, struct qs_error *err);
void qs_allocation_clear(struct qs_allocation *allocation);
/* A new array of each layer's choice after `point` steps, and then those that fit in `spare` bytes.
 */
unsigned char *qs_allocation_choices(const struct qs_allocation *allocation, size_t point,
                                     size_t spare);
/* Takes bits from the layers that miss them least, while the noise grows by at most that much. */
void qs_allocation_shave(const struct qs_allocation *allocation, unsigned char *choices,
                         double noise);
struct qs_cost qs_allocation_cost(const struct qs_allocation *allocation,
                                  const unsigned char *choices);
/* A copy of `base` with the choices made. */
struct qs_plan *qs_allocation_plan(const struct qs_allocation *allocation,
                                   const struct qs_plan *base, const unsigned char *choices);
