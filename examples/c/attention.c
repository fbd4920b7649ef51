/* Causal attention over three packed sequences, on the GPU if there is one, else on the CPU.
 *
 *   cc -std=c99 attention.c $(pkg-config --cflags --libs serrate) -lm -o attention */
#include <math.h>
#include <serrate/serrate.h>
#include <stdio.h>
#include <stdlib.h>

enum { TOKENS = 8, HEADS = 2, DIM = 4, WIDTH = HEADS * DIM };

static void check(serrate_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", serrate_error_message(error));
  serrate_error_destroy(error);
  exit(EXIT_FAILURE);
}

static serrate_buffer* upload(serrate_context* context, const void* data, int64_t bytes) {
  serrate_buffer* buffer;
  check(serrate_buffer_create(context, bytes, &buffer));
  check(serrate_copy_to_device(context, serrate_buffer_address(buffer), data, bytes, NULL));
  return buffer;
}

static serrate_tensor packed(const serrate_buffer* buffer) {
  const int64_t shape[] = {TOKENS, HEADS, DIM};
  return serrate_dense_tensor(serrate_buffer_address(buffer), SERRATE_DTYPE_FLOAT32, 3, shape);
}

int main(void) {
  const int32_t host_offsets[] = {0, 3, 3, 8}; /* Lengths 3, 0 and 5. */
  float host_q[TOKENS * WIDTH], host_k[TOKENS * WIDTH], host_v[TOKENS * WIDTH], host_out[TOKENS * WIDTH];
  for (int i = 0; i < TOKENS * WIDTH; ++i) {
    host_q[i] = (float)sin(i);
    host_k[i] = (float)cos(2 * i);
    host_v[i] = (float)sin(3 * i + 1);
  }

  serrate_context* context;
  serrate_device_info device = {.struct_size = sizeof device};
  check(serrate_context_create(NULL, &context));
  check(serrate_context_describe(context, &device));
  printf("device: %s\n", device.name);

  serrate_buffer* q = upload(context, host_q, sizeof host_q);
  serrate_buffer* k = upload(context, host_k, sizeof host_k);
  serrate_buffer* v = upload(context, host_v, sizeof host_v);
  serrate_buffer* offsets = upload(context, host_offsets, sizeof host_offsets);
  serrate_buffer* out;
  check(serrate_buffer_create(context, sizeof host_out, &out));

  const serrate_attention_args args = {
      .struct_size = sizeof args,
      .q = packed(q),
      .k = packed(k),
      .v = packed(v),
      .out = packed(out),
      .q_offsets = serrate_dense_tensor(serrate_buffer_address(offsets), SERRATE_DTYPE_INT32, 1, (int64_t[]){4}),
      .causal = 1};
  int64_t bytes;
  serrate_buffer* workspace;
  check(serrate_attention_workspace_size(context, &args, &bytes));
  check(serrate_buffer_create(context, bytes, &workspace));
  check(serrate_attention(context, &args, serrate_buffer_address(workspace), bytes, NULL));
  check(serrate_copy_to_host(context, host_out, serrate_buffer_address(out), sizeof host_out, NULL));
  check(serrate_context_poll_error(context)); /* A GPU reports bad offsets only once the work has run. */

  for (int token = 0; token < TOKENS; ++token) {
    printf("token %d:", token);
    for (int i = 0; i < WIDTH; ++i) printf(" %.5f", host_out[token * WIDTH + i]);
    printf("\n");
  }

  serrate_buffer* buffers[] = {q, k, v, offsets, out, workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof buffers[0]; ++i) serrate_buffer_destroy(buffers[i]);
  serrate_context_destroy(context);
  return 0;
}
