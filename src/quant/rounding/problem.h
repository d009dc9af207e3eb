/* Rounding one layer: find the levels q that minimise, for each row,
 *
 *     (s q - W*) H (s q - W*)^T
 *
 * where H is the Hessian, here the damped covariance of the inputs, and W* the float weights that
 * best undo the error of the layers before. Up to a constant this is the layer's squared output
 * error. */
#pragma once

#include "exec/map.h"
#include "quant/rounding/sums.h"
#include "quantscope/fit.h"
#include "quantscope/job.h"

/* Of one output channel, over the tokens. */
struct qs_row_errors {
    double signal; /* variance of t */
    double cross;  /* covariance of t and r */
    double least;  /* the damped loss at W* */
    double mean_t, mean_r;
};

/* A quadratic measure of a row's error, and how the rows' errors add up. */
struct qs_quadratic {
    float *hessian, *panels; /* [groups][width][width], plain and packed; the diagonal is about 1 */
    float *diagonal;         /* [groups][width] */
    double *row_weights;
    /* nullptr, or [rows][outputs]: a row's gradient is that of its group's rows, mixed by these. */
    float *coupling;
};

/* Of a layer on the model's output (see quant/fisher.h); lower triangles, at any scale. */
struct qs_fisher {
    float *inputs;  /* [groups][width][width] */
    float *outputs; /* [groups][outputs][outputs] */
    double depth;   /* the share of the layers that are this one or come before it */
};

/* What the samples say about a layer's error. */
struct qs_layer_loss {
    struct qs_quadratic plain, weighted;
    const struct qs_quadratic *goal; /* the one that rounding minimises */
    float *target;                   /* W*, [rows][width] */
    float *factor;                   /* L, with L L^T = the goal's H in the order below */
    int *order;                      /* [groups][width]: inputs by rising variance */
    float *damping;                  /* [groups][width] */
    float *signal_x;                 /* [rows][width]: covariance of t and x */
    struct qs_row_errors *row_errors;
};

/* Rows are shared out by qs_problem_each. Of the rows that fall to other MPI ranks, a rank knows
 * only what has been named as a result. */
struct qs_problem {
    /* Given by the caller. */
    struct qs_fit *fit; /* its layout; it gets the scales, zero points and trace */
    size_t groups, outputs, width;
    const float *weights;     /* W; this and the like are [rows][width] */
    const float *scale_floor; /* for each row, the least scale that leaves its bias room */
    double repair; /* the share of the way from W to the weights that best undo earlier error */
    bool widest_scales, high_effort;
    uint64_t seed;
    const struct qs_job *job;
    struct qs_progress from, to, now;

    /* Each weight has its level, and a copy of its scale and of its lowest level. */
    float *levels, *scales, *lowest;
    float span;     /* highest level less lowest */
    double *mean_x; /* [groups][width]; zeros, like the other means, if the bias is fixed */

    struct qs_layer_loss loss;
    float *delta, *gradient; /* after qs_problem_evaluate: s q - W*, and that times H */
};

typedef int qs_span_work(struct qs_problem *problem, struct qs_span span, void *context,
                         struct qs_error *err);

/* problem.c: allocates what rounding to nearest needs. */
[[nodiscard]] int qs_problem_start(struct qs_problem *problem, struct qs_error *err);
void qs_problem_release(struct qs_problem *problem);
[[nodiscard]] int qs_quadratic_allocate(const struct qs_problem *problem, struct qs_quadratic *form,
                                        struct qs_error *err);
size_t qs_problem_rows(const struct qs_problem *problem);
/* How many products with H fit in a budget of multiplications, which high effort raises. */
double qs_problem_affords(const struct qs_problem *problem, double budget);
/* Runs `work` (or nothing) on spans of rows, which may belong to several groups. `results` has an
 * entry for each row, or is zero. */
[[nodiscard]] int qs_problem_each(struct qs_problem *problem, qs_span_work *work, void *context,
                                  struct qs_map_output results, struct qs_error *err);
/* One of the [rows][width] arrays, as such results. */
struct qs_map_output qs_problem_matrix(const struct qs_problem *problem, float *matrix);
/* Reports that a share of the problem's work is done. */
[[nodiscard]] int qs_problem_report(struct qs_problem *problem, double share, struct qs_error *err);
/* to = from * H, where both start at the span's first row. */
void qs_problem_multiply(const struct qs_problem *problem, const struct qs_quadratic *form,
                         struct qs_span span, const float *from, float *to);
void qs_problem_set_delta(struct qs_problem *problem, struct qs_span span);
/* Sets delta and gradient from the levels. */
void qs_problem_evaluate(struct qs_problem *problem, const struct qs_quadratic *form,
                         struct qs_span span);
/* The same for the goal, giving each row's loss in the array of doubles that is the context. */
qs_span_work qs_problem_span_losses;
/* Runs `work`, which sets the gradient, then mixes the rows' gradients by the goal's coupling. With
 * a coupling it overwrites `delta`. */
[[nodiscard]] int qs_problem_couple(struct qs_problem *problem, qs_span_work *work, void *context,
                                    struct qs_error *err);
/* The goal's loss for the present levels, over all rows. */
[[nodiscard]] int qs_problem_total_loss(struct qs_problem *problem, double *loss,
                                        struct qs_error *err);
double qs_dot(const float *a, const float *b, size_t count);
/* Of an evaluated row, in the scaled units of H. */
double qs_problem_loss(const struct qs_problem *problem, size_t row);
/* Gives a row whose gradient is up to date these other levels, if their loss is less. */
void qs_problem_keep_better(struct qs_problem *problem, size_t row, const float *levels,
                            double loss);
/* The output error of the present levels on the calibration data, with the best bias. */
[[nodiscard]] int qs_problem_accuracy(struct qs_problem *problem, struct qs_accuracy *accuracy,
                                      struct qs_error *err);

/* hessian.c: with `free_bias` the mean error is left to the bias. */
[[nodiscard]] int qs_problem_take_sums(struct qs_problem *problem,
                                       const struct qs_hessian_sums *sums, bool free_bias,
                                       struct qs_error *err);
/* Replaces a group's factor by that of the form's H; false if that is not positive. */
bool qs_problem_factorise(struct qs_problem *problem, const struct qs_quadratic *form,
                          size_t group);

/* weighting.c */
[[nodiscard]] int qs_problem_weigh(struct qs_problem *problem, const struct qs_fisher *fisher,
                                   struct qs_error *err);

/* scales.c: chooses scales and zero points for the given weights, and rounds those to nearest.
 * If `weighted`, each error counts by the variance of its input. */
[[nodiscard]] int qs_choose_scales(struct qs_problem *problem, const float *weights, bool weighted,
                                   struct qs_error *err);
/* Spreads the fit's scales and zero points over the weights. */
void qs_spread_scales(struct qs_problem *problem);
/* The scales that are best for the present levels, by least squares. */
[[nodiscard]] int qs_refit_scales(struct qs_problem *problem, struct qs_error *err);

/* polish.c: changes single levels, first at random for some sweeps at a falling temperature, then
 * for as long as that lowers the loss. */
[[nodiscard]] int qs_polish(struct qs_problem *problem, int sweeps, struct qs_error *err);
/* Only the second part, for each row by itself. It leaves the span evaluated. */
void qs_polish_span(struct qs_problem *problem, struct qs_span span);

/* solve.c: improves on the present levels, which are those of nearest rounding, and keeps these if
 * it cannot. Afterwards every rank has all levels. */
[[nodiscard]] int qs_problem_solve(struct qs_problem *problem, const struct qs_rounding *rounding,
                                   struct qs_error *err);
[[nodiscard]] int qs_solve_adaround(struct qs_problem *problem, struct qs_error *err);
/* gptq.c */
qs_span_work qs_gptq_span;
[[nodiscard]] int qs_solve_gptq(struct qs_problem *problem, struct qs_error *err);
/* beam.c */
[[nodiscard]] int qs_beam_span(struct qs_problem *problem, struct qs_span span, size_t candidates,
                               struct qs_error *err);
/* Where each row has one scale, moves it to the best of `count` nearby ones for such a search. */
[[nodiscard]] int qs_beam_scales(struct qs_problem *problem, size_t count, struct qs_error *err);
