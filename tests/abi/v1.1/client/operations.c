/* silu(1) is 0.731059, and its slope there 0.927671. 0.693147 is log(2). */
#include <string.h>

#include "additions.h"

static void check_hstu(void) {
  const serrate_tensor ones = input(F32, "3 1 1", "1"), v = input(F32, "3 1 1", "1 2 4");
  RUN(hstu_attention, .q = ones, .k = ones, .v = v, .scale = 2, .target_count = 2,
      .out = output(F32, "3 1 1", "1.462117 4.386351 7.310586"));
  RUN(hstu_attention, .q = input(F32, "3 1 1", "0"), .k = ones, .v = v, .scale = 1, .contexts = input(I32, "1", "1"),
      .time_bias = input(F32, "2", "0 1"), .timestamps = input(I64, "3", "5 5 9"), .q_timestamps = input(I64, "3", "5"),
      .out = output(F32, "3 1 1", "2.924234 0 2.924234"));
  const serrate_tensor one = input(F32, "1 1 1", "1");
  RUN(hstu_attention_backward, .grad_out = one, .q = one, .k = input(F32, "1 1 1", "3"), .v = input(F32, "1 1 1", "2"),
      .position_bias = input(F32, "3", "9 -2 9"), .scale = 1, .grad_q = output(F32, "1 1 1", "5.566023"),
      .grad_k = output(F32, "1 1 1", "1.855341"), .grad_v = output(F32, "1 1 1", "0.731059"),
      .grad_position_bias = output(F32, "3", "0 1.855341 0"));
}

/* The bytes 56 and 64 are 1 and 2 in FP8. */
static serrate_tensor float8(const char* shape, const char* bytes) {
  serrate_tensor tensor = input(I8, shape, bytes);
  tensor.dtype = SERRATE_DTYPE_FLOAT8_E4M3;
  return tensor;
}

static void check_float8_and_latents(void) {
  RUN(attention, .q = float8("1 1 1", "64"), .k = float8("2 1 1", "0 56"), .v = float8("2 1 1", "0 56"),
      .q_scale = input(F32, "1", "0.5"), .v_scale = input(F32, "1", "3"), .scale = 0.693147,
      .out = output(F32, "1 1 1", "2"));
  RUN(quantized_linear, .x = float8("1 2", "56 64"), .x_scale = input(F32, "1", "0.5"), .weight = float8("1 2", "64"),
      .weight_scale = input(F32, "1", "1"), .out = output(F32, "1 1", "3"));

  const serrate_tensor keys = updated(F32, "1 1 1 576", "8", "1 2");
  serrate_tensor values = keys;
  values.shape[3] = 512;
  RUN(append_to_cache, .k = input(F32, "1 1 576", "1 2"), .cache_lengths = input(I32, "1", "0"), .k_cache = keys,
      .v_cache = values);
  RUN(attention, .q = input(F32, "1 1 2 576", "1"), .k = keys, .v = values, .out = output(F32, "1 1 2 512", "1 2"));
}

static void check_jagged(void) {
  const serrate_tensor x = input(F32, "3 1", "1 2 3"), x_offsets = input(I32, "3", "0 2 3");
  const serrate_tensor y = input(F32, "2 1", "8 9"), y_offsets = input(I32, "3", "0 1 2");
  RUN(jagged_concat, .x = x, .x_offsets = x_offsets, .y = y, .y_offsets = y_offsets,
      .out = output(F32, "5 1", "1 2 8 3 9"), .out_offsets = output(I32, "3", "0 3 5"));
  RUN(jagged_split, .values = input(F32, "5 1", "1 2 8 3 9"), .x_offsets = x_offsets, .y_offsets = y_offsets,
      .x = output(F32, "3 1", "1 2 3"), .y = output(F32, "2 1", "8 9"));
  RUN(jagged_elementwise, .x = x, .y = y, .offsets = x_offsets, .operation = SERRATE_ELEMENTWISE_MULTIPLY,
      .broadcast = SERRATE_BROADCAST_PER_SEGMENT, .out = output(F32, "3 1", "8 16 27"));
}

static void check_descriptions(void) {
  const serrate_tensor x = input(F32, "3 2 4", "0");
  serrate_attention_args args = {.struct_size = sizeof args, .q = x, .k = x, .v = x};
  serrate_tensor lse;
  MUST(serrate_describe_output("attention", &args, "lse", SERRATE_NO_SIZE, &lse));
  EXPECT(lse.dtype == F32 && lse.rank == 2 && lse.shape[0] == 2 && lse.shape[1] == 3);

  args.out = input(F32, "3 2 4", "0");
  args.k = input(F32, "3 2 8", "0");
  args.k.shape[2] = 4;
  args.k.strides[2] = 2;
  int64_t bytes;
  serrate_error* error = serrate_attention_workspace_size(context, &args, &bytes);
  EXPECT(strcmp(serrate_error_refused_layout(error), "k") == 0);
  serrate_error_destroy(error);
}

void check_added_operations(void) {
  check_hstu();
  check_float8_and_latents();
  check_jagged();
  check_descriptions();
}
