// Every rule, by pass. Each is defined in the file of its family.
#pragma once

#include "graph/rewrite/rule.hpp"

namespace serrate::graph::rules {

Rule drop_identity();
Rule drop_neutral_operand();
Rule merge_reshapes();
Rule merge_transposes();
Rule merge_casts();
Rule unflatten_transpose();
Rule unflatten_stack();
Rule unflatten_weights();
Rule flatten_last();
Rule move_scale();

Rule layer_norm();
Rule rms_norm();
Rule norm_casts();
Rule norm_scale();
Rule norm_bias();
Rule unflatten_norm();

Rule gelu();
Rule gelu_tanh();
Rule silu();

Rule linear();
Rule unflatten_linear();
Rule linear_bias();
Rule linear_activation();
Rule gated_linear();
Rule split_gated_linear();

Rule quantized_linear();
Rule quantized_matmul();
Rule quantized_scores();
Rule integer_matmul();

// With `trusts_masks`, a score that is overwritten with a mask's number is hidden without proof.
Rule attention(bool trusts_masks);
Rule unstack_heads();
Rule grouped_heads();
Rule drop_zero_bias();
Rule causal_mask();
Rule key_mask();
Rule relative_bias();
Rule disentangled_bias();
Rule merge_projections();
Rule window_mask(bool trusts_masks);

Rule rotary();
Rule rotary_pairs();
Rule partial_rotary();
Rule rotary_casts();
Rule norm_transposes();
Rule merge_rotaries();

Rule embedding_norm();
Rule residual_norm();

}  // namespace serrate::graph::rules
