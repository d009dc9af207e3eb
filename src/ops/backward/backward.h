/* The `backward` entries of the op table, and what they share. */
#pragma once

#include "quantscope/op.h"

/* Fills `to` with from * factor, summed over the axes along which `to` is broadcast. `to` may be
 * nullptr. */
void qs_sum_products(struct qs_tensor *to, const struct qs_tensor *from,
                     const struct qs_tensor *factor);
void qs_sum_scaled(struct qs_tensor *to, const struct qs_tensor *from, float factor);
/* Adds each of `count` rows to the one row of sums. */
void qs_add_rows(float *sums, const float *from, size_t count, size_t width);
/* Zeroes the wanted gradients from input `first` on. */
void qs_zero_gradients(const struct qs_reverse *reverse, size_t first);
/* Runs the call's op on other inputs, into an output of the right shape, unless that is nullptr. */
[[nodiscard]] int qs_rerun(struct qs_call call, const struct qs_tensor *const *in,
                           struct qs_tensor *out, struct qs_error *err);
#define QS_INPUTS(...) ((const struct qs_tensor *[]){__VA_ARGS__})

[[nodiscard]] void *qs_conv_prepare_backward(const struct qs_call *call, struct qs_error *err);

typedef int qs_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* For an op with no gradient: its outputs are not floats, or stay put when its floats move a
 * little. The tape does not go through such an op. */
qs_backward qs_zero_backward;

/* binary.c */
qs_backward qs_sum_backward, qs_sub_backward, qs_mean_backward, qs_mul_backward, qs_div_backward,
    qs_mod_backward, qs_prelu_backward, qs_pow_backward, qs_extreme_backward;

/* convolution.c */
qs_backward qs_conv_backward;

/* indexing.c */
qs_backward qs_top_k_backward, qs_scatter_backward, qs_cum_sum_backward, qs_range_backward,
    qs_one_hot_backward;

/* moves.c */
qs_backward qs_reshape_backward, qs_move_backward, qs_rotary_backward;

/* norms.c */
qs_backward qs_batch_norm_backward, qs_layer_norm_backward, qs_instance_norm_backward,
    qs_group_norm_backward, qs_lrn_backward;

/* pooling.c */
qs_backward qs_max_pool_backward, qs_average_pool_backward;

/* products.c */
qs_backward qs_product_backward;

/* reductions.c */
qs_backward qs_reduce_sum_backward, qs_reduce_mean_backward, qs_reduce_extreme_backward,
    qs_reduce_l2_backward, qs_reduce_l1_backward, qs_reduce_sum_square_backward,
    qs_reduce_log_sum_exp_backward, qs_reduce_log_sum_backward, qs_reduce_prod_backward,
    qs_softmax_backward, qs_log_softmax_backward, qs_lp_normalization_backward;
