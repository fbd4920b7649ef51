/* Attention over the lines of a text, without padding: on the GPU if there is one, else on the CPU.
 *
 *   cc -std=c99 -O2 main.c model.c text.c $(pkg-config --cflags --libs serrate) -lm -o text_attention
 *   ./text_attention sample.txt */
#define _POSIX_C_SOURCE 199309L /* For clock_gettime. */

#include <inttypes.h>
#include <math.h>
#include <serrate/serrate.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "model.h"
#include "text.h"

enum { MAX_BUFFERS = 6, ROWS_PER_COPY = 1024, MAX_RUNS = 20 };

/* The plain check is slow: past this many pairs of words it takes an even sample of the words. */
static const double CHECKED_PAIRS = 2e6;
static const double TIMING_SECONDS = 1;

typedef struct {
  serrate_context* context;
  serrate_device_info info;
  int32_t dtype; /* float16 on a GPU, float32 on the CPU. */
  int64_t row_bytes;
  serrate_buffer* buffers[MAX_BUFFERS];
  int buffer_count;
} Device;

static void check(serrate_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", serrate_error_message(error));
  serrate_error_destroy(error);
  exit(EXIT_FAILURE);
}

static Device open_device(void) {
  Device device = {.info.struct_size = sizeof device.info};
  check(serrate_context_create(NULL, &device.context));
  check(serrate_context_describe(device.context, &device.info));
  const bool is_gpu = device.info.device_type == SERRATE_DEVICE_CUDA;
  device.dtype = is_gpu ? SERRATE_DTYPE_FLOAT16 : SERRATE_DTYPE_FLOAT32;
  device.row_bytes = is_gpu ? 2 * WIDTH : 4 * WIDTH;
  return device;
}

static void close_device(Device* device) {
  while (device->buffer_count > 0) serrate_buffer_destroy(device->buffers[--device->buffer_count]);
  serrate_context_destroy(device->context);
}

static char* allocate(Device* device, int64_t bytes) {
  serrate_buffer** buffer = &device->buffers[device->buffer_count++];
  check(serrate_buffer_create(device->context, bytes, buffer));
  return serrate_buffer_address(*buffer);
}

/* For numbers that float16 holds exactly. */
static uint16_t to_float16(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return number == 0 ? 0 : (uint16_t)((bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10)));
}

static float from_float16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  if (exponent == 31) return NAN;
  const float size = exponent == 0 ? ldexpf((float)fraction, -24) : ldexpf((float)(1024 + fraction), exponent - 25);
  return bits >> 15 ? -size : size;
}

static void store_row(const Device* device, const float numbers[WIDTH], char* row) {
  uint16_t halves[WIDTH];
  if (device->dtype == SERRATE_DTYPE_FLOAT16) {
    for (int i = 0; i < WIDTH; ++i) halves[i] = to_float16(numbers[i]);
    memcpy(row, halves, sizeof halves);
  } else {
    memcpy(row, numbers, WIDTH * sizeof *numbers);
  }
}

static void download_row(const Device* device, const char* rows, int64_t word, float numbers[WIDTH]) {
  uint16_t halves[WIDTH];
  const bool is_half = device->dtype == SERRATE_DTYPE_FLOAT16;
  void* destination = is_half ? (void*)halves : (void*)numbers;
  check(serrate_copy_to_host(device->context, destination, rows + word * device->row_bytes, device->row_bytes, NULL));
  for (int i = 0; is_half && i < WIDTH; ++i) numbers[i] = from_float16(halves[i]);
}

/* The words of all lines lie end to end: [words, heads, head_dim]. */
static serrate_tensor packed_tensor(const Device* device, const Text* text, const char* rows) {
  return serrate_dense_tensor(rows, device->dtype, 3, (int64_t[]){text->words, HEADS, HEAD_DIM});
}

static serrate_tensor upload_words(Device* device, const Text* text, Role role) {
  static char staged[sizeof(float) * WIDTH * ROWS_PER_COPY];
  char* rows = allocate(device, text->words * device->row_bytes);
  int64_t line = 0;
  for (int64_t first = 0; first < text->words; first += ROWS_PER_COPY) {
    int64_t bytes = 0;
    for (int64_t word = first; word < first + ROWS_PER_COPY && word < text->words; ++word) {
      float numbers[WIDTH];
      while (word >= text->offsets[line + 1]) ++line;
      model_embed(text, line, word, role, numbers);
      store_row(device, numbers, staged + bytes);
      bytes += device->row_bytes;
    }
    check(serrate_copy_to_device(device->context, rows + first * device->row_bytes, staged, bytes, NULL));
  }
  return packed_tensor(device, text, rows);
}

static serrate_tensor upload_offsets(Device* device, const Text* text) {
  const int64_t count = text->lines + 1;
  char* offsets = allocate(device, count * (int64_t)sizeof(int64_t));
  check(serrate_copy_to_device(device->context, offsets, text->offsets, count * (int64_t)sizeof(int64_t), NULL));
  return serrate_dense_tensor(offsets, SERRATE_DTYPE_INT64, 1, &count);
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Runs attention and prints its time. Returns the output's rows, which are on the device. */
static const char* attend(Device* device, const Text* text) {
  const char* out = allocate(device, text->words * device->row_bytes);
  const serrate_attention_args args = {.struct_size = sizeof args,
                                       .q = upload_words(device, text, QUERY),
                                       .k = upload_words(device, text, KEY),
                                       .v = upload_words(device, text, VALUE),
                                       .q_offsets = upload_offsets(device, text),
                                       .out = packed_tensor(device, text, out)};
  int64_t workspace_bytes = 0;
  check(serrate_attention_workspace_size(device->context, &args, &workspace_bytes));
  void* workspace = allocate(device, workspace_bytes);

  double best = INFINITY;
  int runs = 0;
  for (const double deadline = seconds_now() + TIMING_SECONDS; runs < MAX_RUNS && seconds_now() < deadline; ++runs) {
    const double start = seconds_now();
    check(serrate_attention(device->context, &args, workspace, workspace_bytes, NULL));
    check(serrate_stream_synchronize(device->context, NULL));
    best = fmin(best, seconds_now() - start);
  }
  check(serrate_context_poll_error(device->context));
  printf("time     %.3f ms, the best of %d\n", 1e3 * best, runs);
  return out;
}

static int64_t line_length(const Text* text, int64_t line) { return text->offsets[line + 1] - text->offsets[line]; }

/* The number of scores that one head computes. */
static double count_pairs(const Text* text) {
  double pairs = 0;
  for (int64_t line = 0; line < text->lines; ++line) pairs += pow((double)line_length(text, line), 2);
  return pairs;
}

static bool verify(const Device* device, const Text* text, const char* out) {
  /* In float16 the weights and the result are each rounded, by 2^-11 at most. */
  const double tolerance = device->dtype == SERRATE_DTYPE_FLOAT16 ? 1e-3 : 1e-5;
  const int64_t step = 1 + (int64_t)(count_pairs(text) / CHECKED_PAIRS);
  double worst = 0;
  double checksum = 0;
  int64_t checked = 0;
  int64_t line = 0;
  for (int64_t word = 0; word < text->words; word += step, ++checked) {
    float found[WIDTH];
    double expected[WIDTH];
    while (word >= text->offsets[line + 1]) ++line;
    download_row(device, out, word, found);
    model_attend(text, line, word, expected);
    for (int i = 0; i < WIDTH; ++i) {
      const double error = fabs(found[i] - expected[i]);
      if (isnan(error) || error > worst) worst = error;
      checksum += found[i];
    }
  }
  const bool passed = worst <= tolerance;
  printf("check    %s: %" PRId64 " of %" PRId64 " words against double precision; error %.1e, limit %.0e; sum %.2f\n",
         passed ? "passed" : "FAILED", checked, text->words, worst, tolerance, checksum);
  return passed;
}

static void print_batch(const Text* text) {
  int64_t longest = 0;
  for (int64_t line = 0; line < text->lines; ++line) {
    if (line_length(text, line) > longest) longest = line_length(text, line);
  }
  printf("input    %" PRId64 " lines, %" PRId64 " words, at most %" PRId64 " in a line\n", text->lines, text->words,
         longest);
  const double slots = (double)text->lines * (double)longest;
  const double saved_slots = slots == 0 ? 0 : 1 - (double)text->words / slots;
  const double saved_pairs = slots == 0 ? 0 : 1 - count_pairs(text) / (slots * (double)longest);
  printf("padding  saved %.1f%% of a padded batch's %.0f tokens, and %.1f%% of its scores\n", 100 * saved_slots, slots,
         100 * saved_pairs);
}

static void print_device(const Device* device) {
  if (device->info.device_type == SERRATE_DEVICE_CUDA) {
    printf("device   GPU (%s), %s path, float16\n", device->info.name,
           device->info.path == SERRATE_PATH_HOPPER ? "Hopper" : "portable");
    return;
  }
  serrate_cuda_info cuda = {.struct_size = sizeof cuda};
  check(serrate_cuda_describe(&cuda));
  printf("device   CPU (%s), %" PRId64 " threads, float32%s\n", device->info.name, device->info.processors,
         cuda.driver_version > 0 ? "; `serrate info` says why no GPU is used" : "");
}

static bool run(Device* device, const Text* text) {
  print_batch(text);
  print_device(device);
  const double gigabytes = 4e-9 * (double)text->words * (double)device->row_bytes;
  if (gigabytes > 1e-9 * (double)device->info.memory_bytes) {
    fprintf(stderr, "error: the text needs %.1f GB, more than the device has; pass a part of it\n", gigabytes);
    return false;
  }
  if (device->info.device_type == SERRATE_DEVICE_CPU && count_pairs(text) > 1e9) {
    puts("note     the work grows with the square of a line's length, so this will take a while");
  }
  fflush(stdout);
  return verify(device, text, attend(device, text));
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: text_attention FILE\n", stderr);
    return EXIT_FAILURE;
  }
  Text text;
  const char* problem = text_read(argv[1], &text);
  if (problem != NULL) {
    fprintf(stderr, "error: cannot read %s: %s\n", argv[1], problem);
    return EXIT_FAILURE;
  }
  Device device = open_device();
  const bool passed = run(&device, &text);
  close_device(&device);
  text_free(&text);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
