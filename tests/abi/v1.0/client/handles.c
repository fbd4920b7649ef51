/* The entries that are not operations: faults, memory, graphs and models. */
#include <stdio.h>
#include <string.h>

#include "client.h"

void check_faults(void) {
  serrate_jagged_softmax_args args = {.struct_size = sizeof args, .values = input(F32, "3", "0")};
  int64_t bytes = 0;
  EXPECT_CODE(serrate_jagged_softmax_workspace_size(context, &args, &bytes), SERRATE_ERROR_INVALID_ARGUMENT);
  args.out = args.values;
  args.offsets = input(I32, "3", "0 7 3");
  MUST(serrate_jagged_softmax_workspace_size(context, &args, &bytes));
  serrate_error* fault = serrate_jagged_softmax(context, &args, scratch(bytes), bytes, stream);
  MUST(serrate_stream_synchronize(context, stream));
  EXPECT_CODE(fault != NULL ? fault : serrate_context_poll_error(context), SERRATE_ERROR_FAULT);

  int64_t status[SERRATE_STATUS_SIZE] = {0};
  MUST(serrate_status_error(status));
  args.status = input(I64, "4", "0");
  serrate_error_destroy(serrate_jagged_softmax(context, &args, scratch(bytes), bytes, stream));
  MUST(serrate_copy_to_host(context, status, (void*)(intptr_t)args.status.address, sizeof status, stream));
  EXPECT(status[2] == 1 && status[3] == 7);
  EXPECT_CODE(serrate_status_error(status), SERRATE_ERROR_FAULT);
}

void check_memory(void) {
  const serrate_allocator_options options = {.struct_size = sizeof options, .kind = SERRATE_ALLOCATOR_CACHING};
  serrate_allocator_statistics counts = {.struct_size = sizeof counts};
  serrate_allocator* allocator;
  serrate_buffer *buffer, *refused;
  MUST(serrate_allocator_create(context, &options, &allocator));
  MUST(serrate_allocator_set_limit(allocator, 1500));
  MUST(serrate_allocator_allocate(allocator, 1000, stream, &buffer));
  EXPECT_CODE(serrate_allocator_allocate(allocator, 1000, stream, &refused), SERRATE_ERROR_OUT_OF_MEMORY);
  MUST(serrate_buffer_record_stream(buffer, stream));
  MUST(serrate_allocator_describe(allocator, &counts));
  EXPECT(serrate_buffer_size(buffer) == 1000 && counts.used_bytes == 1000 && counts.limit_bytes == 1500);

  const serrate_tensor copy = output(I8, "1000", "7");
  MUST(serrate_fill(context, serrate_buffer_address(buffer), 7, 1000, stream));
  MUST(serrate_copy_on_device(context, (void*)(intptr_t)copy.address, serrate_buffer_address(buffer), 1000, stream));
  VERIFY();

  serrate_buffer_destroy(buffer);
  MUST(serrate_allocator_trim(allocator, 0));
  MUST(serrate_allocator_describe(allocator, &counts));
  EXPECT(counts.reserved_bytes == 0 && counts.peak_used_bytes == 1000 && counts.allocations == 1);
  serrate_allocator_destroy(allocator);
}

/* Takes the graph. */
static serrate_model* model_of(serrate_graph* graph) {
  const serrate_model_options options = {.struct_size = sizeof options, .disabled_passes = SERRATE_PASS_REMOVE_PADDING};
  serrate_model* model;
  MUST(serrate_model_create(context, graph, &options, &model));
  serrate_graph_destroy(graph);
  return model;
}

/* Takes the model. */
static void run_model(serrate_model* model, const char* shape, const char* values, const char* wanted) {
  const serrate_tensor x = input(F32, shape, values), y = output(F32, shape, wanted);
  serrate_tensor sized;
  MUST(serrate_model_size_output(model, &x, 1, 0, &sized, stream));
  EXPECT(sized.dtype == F32 && sized.rank == y.rank && sized.shape[0] == y.shape[0]);
  MUST(serrate_model_run(model, &x, 1, &y, 1, stream));
  VERIFY();
  serrate_model_destroy(model);
}

static void check_built_model(void) {
  const float weights[] = {1, 2, 3, 4};
  const serrate_tensor weight = serrate_dense_tensor(weights, F32, 2, (const int64_t[]){2, 2});
  serrate_graph* graph;
  MUST(serrate_graph_create(20, &graph));
  MUST(serrate_graph_add_input(graph, "x", F32, "rows, 2"));
  MUST(serrate_graph_add_constant(graph, "weight", &weight));
  MUST(serrate_graph_add_node(graph, "Gemm", "x, weight", "y", "transB=1"));
  MUST(serrate_graph_add_output(graph, "y"));
  serrate_model* model = model_of(graph);

  serrate_tensor in, out;
  serrate_allocator_statistics counts = {.struct_size = sizeof counts, .used_bytes = -1};
  EXPECT(serrate_model_input_count(model) == 1 && strcmp(serrate_model_input_name(model, 0), "x") == 0);
  EXPECT(serrate_model_output_count(model) == 1 && strcmp(serrate_model_output_name(model, 0), "y") == 0);
  MUST(serrate_model_describe_input(model, 0, &in));
  MUST(serrate_model_describe_output(model, 0, &out));
  EXPECT(in.dtype == F32 && in.shape[0] == -1 && out.rank == 2 && out.shape[1] == 2);
  EXPECT(serrate_model_operator_count(model, serrate_model_operator_name(model, 0)) >= 1);
  EXPECT(strstr(serrate_model_text(model, SERRATE_TEXT_GRAPHVIZ), "digraph") != NULL);
  MUST(serrate_model_memory_statistics(model, &counts));
  EXPECT(counts.used_bytes >= 0);
  MUST(serrate_model_write_dumps(model, "client_dumps"));
  run_model(model, "3 2", "1 0 0 1 1 1", "1 3 2 4 3 7");
}

static void check_onnx_files(void) {
  /* y = Relu(x) for two floats, in opset 17. */
  static const char kRelu[] =
      "\x08\x08\x3a\x30\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu"
      "\x5a\x0f\x0a\x01x\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02"
      "\x62\x0f\x0a\x01y\x12\x0a\x0a\x08\x08\x01\x12\x04\x0a\x02\x08\x02\x42\x02\x10\x11";
  const char* path = "client_model.onnx";
  FILE* file = fopen(path, "wb");
  EXPECT(file != NULL && fwrite(kRelu, sizeof kRelu - 1, 1, file) == 1 && fclose(file) == 0);
  serrate_graph *parsed, *read;
  serrate_model* loaded;
  MUST(serrate_graph_parse(kRelu, sizeof kRelu - 1, &parsed));
  MUST(serrate_graph_load(path, &read));
  MUST(serrate_model_load(context, path, NULL, &loaded));
  serrate_model* models[] = {model_of(parsed), model_of(read), loaded};
  for (int i = 0; i < 3; ++i) run_model(models[i], "2", "-1 2", "0 2");
  EXPECT(remove(path) == 0);
  EXPECT_CODE(serrate_graph_load(path, &read), SERRATE_ERROR_FILE);
}

void check_models(void) {
  check_built_model();
  check_onnx_files();
}
