/* The host time of one serrate_attention() call on a GPU: how long the caller waits before it can go on. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include <serrate/serrate.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A round's calls fit in the driver's launch queue, so none of them waits for the device. */
enum { ROUNDS = 21, CALLS = 100, HEADS = 4, HEAD_DIM = 64, MOST_SEQUENCES = 64, LENGTH = 8 };
enum { LEAST_TOKENS = MOST_SEQUENCES * LENGTH, MOST_TOKENS = LEAST_TOKENS + ROUNDS * CALLS };
enum { Q, K, V, OUT, OFFSETS, WORKSPACE, BUFFERS };

typedef struct bench {
  serrate_context* context;
  void* stream;
  serrate_buffer* buffers[BUFFERS];
} bench;

static void check(serrate_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", serrate_error_message(error));
  exit(1);
}

static double now_microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static int compare_doubles(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void* address(const bench* state, int buffer) { return serrate_buffer_address(state->buffers[buffer]); }

/* Each `shape` from 0 to ROUNDS * CALLS - 1 has a token count of its own. */
static serrate_attention_args arguments_for(const bench* state, int shape) {
  const int64_t rows[] = {LEAST_TOKENS + shape, HEADS, HEAD_DIM};
  const int64_t offsets = 2 + shape % MOST_SEQUENCES;
  const serrate_attention_args args = {
      .struct_size = sizeof args,
      .q = serrate_dense_tensor(address(state, Q), SERRATE_DTYPE_BFLOAT16, 3, rows),
      .k = serrate_dense_tensor(address(state, K), SERRATE_DTYPE_BFLOAT16, 3, rows),
      .v = serrate_dense_tensor(address(state, V), SERRATE_DTYPE_BFLOAT16, 3, rows),
      .out = serrate_dense_tensor(address(state, OUT), SERRATE_DTYPE_BFLOAT16, 3, rows),
      .q_offsets = serrate_dense_tensor(address(state, OFFSETS), SERRATE_DTYPE_INT32, 1, &offsets),
  };
  return args;
}

static void set_up(bench* state, int32_t force_portable) {
  const serrate_context_options options = {
      .struct_size = sizeof options, .device_type = SERRATE_DEVICE_CUDA, .force_portable = force_portable};
  check(serrate_context_create(&options, &state->context));
  check(serrate_stream_create(state->context, &state->stream));
  const int64_t tensor_bytes = (int64_t)MOST_TOKENS * HEADS * HEAD_DIM * 2;
  for (int buffer = Q; buffer <= OUT; ++buffer) {
    check(serrate_buffer_create(state->context, tensor_bytes, &state->buffers[buffer]));
    check(serrate_fill(state->context, address(state, buffer), 0, tensor_bytes, state->stream));
  }
  int32_t offsets[MOST_SEQUENCES + 1];
  for (int i = 0; i <= MOST_SEQUENCES; ++i) offsets[i] = i * LENGTH;
  check(serrate_buffer_create(state->context, sizeof offsets, &state->buffers[OFFSETS]));
  check(serrate_copy_to_device(state->context, address(state, OFFSETS), offsets, sizeof offsets, state->stream));
  int64_t most_bytes = 0;
  for (int shape = 0; shape < ROUNDS * CALLS; ++shape) {
    const serrate_attention_args args = arguments_for(state, shape);
    int64_t bytes = 0;
    check(serrate_attention_workspace_size(state->context, &args, &bytes));
    if (bytes > most_bytes) most_bytes = bytes;
  }
  check(serrate_buffer_create(state->context, most_bytes, &state->buffers[WORKSPACE]));
}

static void tear_down(const bench* state) {
  for (int buffer = 0; buffer < BUFFERS; ++buffer) serrate_buffer_destroy(state->buffers[buffer]);
  check(serrate_stream_destroy(state->context, state->stream));
  serrate_context_destroy(state->context);
}

/* The mean time of a round's calls. Call i has the shape first_shape + i * step. */
static double time_round(const bench* state, int first_shape, int step) {
  void* workspace = address(state, WORKSPACE);
  const int64_t bytes = serrate_buffer_size(state->buffers[WORKSPACE]);
  const double start = now_microseconds();
  for (int call = 0; call < CALLS; ++call) {
    const serrate_attention_args args = arguments_for(state, first_shape + call * step);
    check(serrate_attention(state->context, &args, workspace, bytes, state->stream));
  }
  const double elapsed = now_microseconds() - start;
  check(serrate_stream_synchronize(state->context, state->stream));
  check(serrate_context_poll_error(state->context));
  return elapsed / CALLS;
}

/* Prints one row of the table, and returns the path that it took. */
static int32_t measure(int32_t force_portable) {
  bench state = {0};
  set_up(&state, force_portable);
  double repeated[ROUNDS];
  double fresh[ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    repeated[round] = time_round(&state, MOST_SEQUENCES / 2, 0);
    fresh[round] = time_round(&state, round * CALLS, 1);
  }
  qsort(repeated, ROUNDS, sizeof(double), compare_doubles);
  qsort(fresh, ROUNDS, sizeof(double), compare_doubles);
  serrate_device_info info = {.struct_size = sizeof info};
  check(serrate_context_describe(state.context, &info));
  printf("| %s | %s | %.1f | %.1f |\n", info.name, info.path == SERRATE_PATH_HOPPER ? "hopper" : "portable",
         repeated[ROUNDS / 2], fresh[ROUNDS / 2]);
  tear_down(&state);
  return info.path;
}

int main(void) {
  serrate_cuda_info cuda = {.struct_size = sizeof cuda};
  check(serrate_cuda_describe(&cuda));
  if (cuda.device_count == 0) {
    puts("Host time is not measured: it needs a GPU.");
    return 0;
  }
  puts("## host time of a C call\n\n| device | path | repeated shape | new shapes |\n|---|---|--:|--:|");
  if (measure(0) == SERRATE_PATH_HOPPER) measure(1);
  return 0;
}
