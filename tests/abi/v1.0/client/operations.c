/* 0.693147 is log(2), 1.098612 is log(3) and 1.386294 is log(4). */
#include "client.h"

static void check_attention(void) {
  RUN(attention, .q = input(F32, "3 1 1", "0"), .k = input(F32, "3 1 1", "1"), .v = input(F32, "3 1 1", "1 3 7"),
      .q_offsets = input(I32, "3", "0 2 3"), .out = output(F32, "3 1 1", "2 2 7"),
      .lse = output(F32, "1 3", "0.693147 0.693147 0"), .status = output(I64, "4", "0"));
  const serrate_tensor k = input(F32, "2 1 1", "0 1"), v = input(F32, "2 1 1", "0 4"), one = input(F32, "1 1 1", "1");
  RUN(attention, .q = input(F32, "2 1 1", "1"), .k = k, .v = v, .scale = 1.098612, .causal = 1,
      .out = output(F32, "2 1 1", "0 3"));
  RUN(attention, .q = one, .k = input(F32, "2 1 1 1", "0"), .v = input(F32, "2 1 1 1", "5 9"),
      .page_table = input(I32, "1 2", "1 0"), .kv_lengths = input(I64, "1", "1"), .out = output(F32, "1 1 1", "9"));
  RUN(padded_attention, .q = input(F32, "1 1 2 1", "0"), .k = input(F32, "1 1 2 1", "1"),
      .v = input(F32, "1 1 2 1", "1 3"), .q_lengths = input(I32, "1", "1"), .kv_lengths = input(I32, "1", "1"),
      .pre_cache_length = 1, .out = output(F32, "1 1 2 1", "2 0"));
  RUN(attention_backward, .grad_out = one, .q = one, .k = k, .v = v, .out = input(F32, "1 1 1", "3"),
      .lse = input(F32, "1 1", "1.386294"), .scale = 1.098612, .deterministic = 1,
      .grad_q = output(F32, "1 1 1", "0.823959"), .grad_k = output(F32, "2 1 1", "-0.823959 0.823959"),
      .grad_v = output(F32, "2 1 1", "0.25 0.75"));
}

static void check_serving(void) {
  const serrate_tensor x = input(F32, "1 1 2", "1 2"), start = input(I32, "1", "1");
  const serrate_tensor cosines = input(F32, "2 1", "1 0"), sines = input(F32, "2 1", "0 1");
  RUN(rotary, .x = x, .cos = cosines, .sin = sines, .start_positions = start, .inverse = 1,
      .out = output(F32, "1 1 2", "2 -1"));
  RUN(append_to_cache, .k = x, .v = x, .cache_lengths = start, .cos = cosines, .sin = sines,
      .k_cache = updated(F32, "1 2 1 2", "8", "8 8 -2 1"), .v_cache = updated(F32, "1 2 1 2", "8", "8 8 1 2"),
      .new_cache_lengths = output(I32, "1", "2"));
  RUN(merge_attention, .out_a = x, .lse_a = input(F32, "1 1", "0"), .out_b = input(F32, "1 1 2", "5 2"),
      .lse_b = input(F32, "1 1", "1.098612"), .out = output(F32, "1 1 2", "4 2"),
      .lse = output(F32, "1 1", "1.386294"));
}

static void check_jagged(void) {
  const serrate_tensor offsets = input(I64, "4", "0 2 2 3");
  const serrate_tensor x = input(F32, "3 1", "1 3 5"), y = input(F32, "3 1", "1 2 3");
  RUN(lengths_to_offsets, .lengths = input(I32, "3", "2 0 1"), .offsets = output(I64, "4", "0 2 2 3"));
  RUN(mask_to_offsets, .mask = input(I32, "2 2", "1 0 1 1"), .offsets = output(I32, "3", "0 1 3"));
  RUN(jagged_jagged_bmm, .x = x, .y = y, .offsets = offsets, .out = output(F32, "3 1 1", "7 0 15"));
  RUN(jagged_dense_bmm, .x = x, .y = input(F32, "3 1 1", "2 9 3"), .bias = input(F32, "1", "1"), .offsets = offsets,
      .max_length = 1, .out = output(F32, "3 1", "3 0 16"));
  RUN(jagged_pairwise_bmm, .x = x, .y = y, .offsets = offsets, .out = output(F32, "5", "1 2 3 6 15"));
  RUN(square_jagged_bmm, .blocks = input(F32, "5", "1 2 3 4 5"), .y = x, .offsets = offsets, .transpose = 1,
      .out = output(F32, "3 1", "10 14 25"));
  RUN(jagged_softmax, .values = input(F32, "3 1", "0 1.098612 5"), .offsets = offsets,
      .out = output(F32, "3 1", "0.25 0.75 1"));
  RUN(jagged_softmax_backward, .grad_out = input(F32, "3 1", "0 4 1"), .out = input(F32, "3 1", "0.25 0.75 1"),
      .offsets = offsets, .grad_values = output(F32, "3 1", "-0.75 0.75 0"));
  RUN(jagged_reduce, .values = x, .offsets = offsets, .reduction = SERRATE_REDUCE_MEAN,
      .out = output(F32, "3 1", "2 0 5"));
  RUN(jagged_reduce_backward, .grad_out = y, .values = x, .offsets = offsets, .reduction = SERRATE_REDUCE_MAX,
      .grad_values = output(F32, "3 1", "0 1 3"));
  RUN(jagged_to_padded, .values = x, .offsets = offsets, .padding_value = -1,
      .out = output(F32, "3 2 1", "1 3 -1 -1 5 -1"));
  RUN(padded_to_jagged, .padded = input(I32, "3 2", "1 2 3 4 5 6"), .offsets = offsets,
      .out = output(I32, "3", "1 2 5"));
  RUN(jagged_elementwise, .x = x, .y = y, .offsets = offsets, .operation = SERRATE_ELEMENTWISE_MULTIPLY,
      .out = output(F32, "3 1", "1 6 15"));
  const serrate_tensor indices = input(I32, "2", "2 0"), starts = input(I32, "2", "0 1");
  RUN(jagged_select, .values = x, .offsets = offsets, .indices = indices, .starts = starts,
      .out = output(F32, "2 1", "5 3"), .out_offsets = output(I64, "3", "0 1 2"));
  RUN(jagged_select_backward, .grad_out = input(F32, "2 1", "7 8"), .offsets = offsets, .indices = indices,
      .starts = starts, .out_offsets = input(I64, "3", "0 1 2"), .grad_values = output(F32, "3 1", "0 8 7"));
}

static void check_norms(void) {
  const serrate_tensor ones = input(F32, "1 2", "1");
  RUN(norm, .x = input(F32, "1 2", "1 5"), .residual = ones, .scale = input(F32, "2", "2 3"),
      .bias = input(F32, "2", "1"), .out = output(F32, "1 2", "-1 4"), .sum = output(F32, "1 2", "2 6"),
      .mean = output(F32, "1", "4"), .variance = output(F32, "1", "4"));
  /* A seed keeps its mask. This one was recorded from release 1.0. */
  RUN(norm, .x = input(F32, "16", "1"), .out = input(F32, "16", "0"), .dropout_rate = 0.5, .dropout_seed = 1,
      .dropout_offset = 2, .sum = output(F32, "16", "0 2 2 2 0 0 2 0 2 2 2 2 0 0 0 0"));
  RUN(norm_backward, .grad_out = input(F32, "1 2", "2 0"), .x = ones, .variance = input(F32, "1", "1"),
      .kind = SERRATE_NORM_RMS, .grad_x = output(F32, "1 2", "1 -1"), .grad_bias = output(F32, "2", "2 0"));
  RUN(embedding_norm, .ids_0 = input(I64, "1", "1"), .table_0 = input(F32, "2 2", "9 9 1 7"), .kind = SERRATE_NORM_RMS,
      .out = output(F32, "1 2", "0.2 1.4"));
  RUN(round, .x = input(F32, "2", "1.25 -0.75"), .decimals = 1, .ties = SERRATE_TIES_EVEN,
      .out = output(F32, "2", "1.2 -0.8"));
}

static void check_products(void) {
  const serrate_tensor row = input(I8, "1 2", "1 2"), square = input(I8, "2 2", "1 2 3 4");
  const serrate_tensor half = input(F32, "1", "0.5"), scales = input(F32, "2", "1 2");
  RUN(linear, .x = input(F32, "1 2", "1 2"), .weight = input(F32, "2 2", "1 1 -2 -1"), .bias = scales,
      .activation = SERRATE_ACTIVATION_RELU, .out = output(F32, "1 2", "4 0"));
  RUN(matmul_int8, .a = row, .b = square, .out = output(I32, "1 2", "7 10"));
  RUN(quantized_linear, .x = row, .x_scale = half, .weight = square, .weight_scale = scales,
      .out = output(F32, "1 2", "2.5 11"));
  RUN(quantize, .x = input(F32, "1 2", "254 -100"), .out = output(I8, "1 2", "127 -50"),
      .scale = output(F32, "1", "2"));
  RUN(dequantize, .x = row, .scale = half, .column_scale = scales, .out = output(F32, "1 2", "0.5 2"));
}

/* The rows (1, 1) and (7, 1) normalise to (1, 1) and (1.4, 0.2). With no queries or keys, attention takes their mean.
 */
#define FRAME .pre_norm = 1, .norm_kind = SERRATE_NORM_RMS
#define ATTENTION                                                                                       \
  FRAME, .x = input(F32, "2 2", "1 1 7 1"), .qkv_weight = input(F32, "6 2", "0 0 0 0 0 0 0 0 1 0 0 1"), \
         .out_weight = input(F32, "2 2", "1 0 0 1"), .heads = 1
#define FEEDFORWARD                                                               \
  FRAME, .x = input(F32, "1 2", "1"), .up_weight = input(F32, "2 2", "2 0 -1 0"), \
         .down_weight = input(F32, "2 2", "1 0 3 0"), .activation = SERRATE_ACTIVATION_RELU

static void check_blocks(void) {
  RUN(fused_attention, ATTENTION, .out = output(F32, "2 2", "2.2 1.6 8.2 1.6"));
  RUN_WITH(fused_attention_backward, fused_attention, ATTENTION, .grad_out = input(F32, "2 2", "1 0"),
           .grad_x = output(F32, "2 2", "1.5 -0.5 1.004 -0.028"), .grad_out_weight = output(F32, "2 2", "2.4 1.2 0 0"));
  RUN(fused_feedforward, FEEDFORWARD, .out = output(F32, "1 2", "3 7"));
  RUN_WITH(fused_feedforward_backward, fused_feedforward, FEEDFORWARD, .grad_out = input(F32, "1 2", "1 0"),
           .grad_x = output(F32, "1 2", "2 -1"), .grad_down_weight = output(F32, "2 2", "2 0 0 0"));
}

void check_operations(void) {
  check_attention();
  check_serving();
  check_jagged();
  check_norms();
  check_products();
  check_blocks();
}
