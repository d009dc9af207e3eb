/* The `backward` entries of the op table, and what they share. */
#ifndef QS_OPS_BACKWARD_H
#define QS_OPS_BACKWARD_H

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

[[nodiscard]] void *qs_conv_prepare_backward(const struct qs_call *call, struct qs_error *err);
[[nodiscard]] void *qs_conv_transpose_prepare_backward(const struct qs_call *call,
                                                       struct qs_error *err);

/* binary.c */
[[nodiscard]] int qs_sum_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_sub_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_neg_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_mean_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_mul_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_div_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_prelu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_pow_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_extreme_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* convolution.c */
[[nodiscard]] int qs_conv_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_conv_transpose_backward(const struct qs_reverse *reverse,
                                             struct qs_error *err);

/* moves.c */
[[nodiscard]] int qs_reshape_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_move_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* norms.c */
[[nodiscard]] int qs_batch_norm_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_layer_norm_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_rms_norm_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_instance_norm_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_group_norm_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_lrn_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* pooling.c */
[[nodiscard]] int qs_max_pool_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_average_pool_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* products.c */
[[nodiscard]] int qs_product_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* reductions.c */
[[nodiscard]] int qs_reduce_sum_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_reduce_mean_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_reduce_extreme_backward(const struct qs_reverse *reverse,
                                             struct qs_error *err);
[[nodiscard]] int qs_reduce_l2_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_reduce_l1_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_reduce_sum_square_backward(const struct qs_reverse *reverse,
                                                struct qs_error *err);
[[nodiscard]] int qs_reduce_log_sum_exp_backward(const struct qs_reverse *reverse,
                                                 struct qs_error *err);
[[nodiscard]] int qs_softmax_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_log_softmax_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_lp_normalization_backward(const struct qs_reverse *reverse,
                                               struct qs_error *err);

/* unary.c */
[[nodiscard]] int qs_relu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_clip_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_leaky_relu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_thresholded_relu_backward(const struct qs_reverse *reverse,
                                               struct qs_error *err);
[[nodiscard]] int qs_abs_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_sigmoid_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_tanh_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_reciprocal_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_hard_sigmoid_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_hard_swish_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_swish_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_gelu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_elu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_selu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_celu_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_softplus_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_mish_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_softsign_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_sqrt_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_exp_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_log_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_erf_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_sin_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_cos_backward(const struct qs_reverse *reverse, struct qs_error *err);
[[nodiscard]] int qs_quantize_backward(const struct qs_reverse *reverse, struct qs_error *err);

#endif
