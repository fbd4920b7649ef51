// The entries that are no operation: graphs built by calls, a model's tensors, memory, and what fills a struct.
#include <algorithm>
#include <utility>

#include "call.hpp"
#include "model.hpp"
#include "serrate/serrate.h"

namespace fuzz {
namespace {

// A constant is described by bytes, and all else by lines of text.
void graph_by_calls(Call& c) {
  const int choices = c.byte();
  serrate_graph* graph = nullptr;
  if (!succeeds(serrate_graph_create(c.twists() ? c.size() : 23, &graph))) return;
  std::vector<serrate_tensor> constants(8);
  for (size_t used = 0; !c.is_spent();) {
    const int kind = c.byte();
    const std::string name = c.line();
    if (kind == 'i') {
      const int32_t dtype = c.byte() - '0';
      code_of(serrate_graph_add_input(graph, name.c_str(), dtype, c.line().c_str()));
    } else if (kind == 'c' && used < constants.size()) {
      const int32_t dtype = c.any_type();
      serrate_tensor& value = constants[used++];
      is_float(dtype) ? c.input(value, dtype, c.sizes(3)) : c.indices(value, c.sizes(2), 3, dtype);
      code_of(serrate_graph_add_constant(graph, name.c_str(), &value));
    } else if (kind == 'o') {
      code_of(serrate_graph_add_output(graph, name.c_str()));
    } else {
      const std::string inputs = c.line(), outputs = c.line(), attributes = c.line();
      code_of(serrate_graph_add_node(graph, name.c_str(), inputs.c_str(), outputs.c_str(), attributes.c_str()));
    }
  }
  exercise_model(graph, choices);
  serrate_graph_destroy(graph);
}

void model_tensors(Call& c) {
  serrate_graph* graph = nullptr;
  expect(succeeds(serrate_graph_create(23, &graph)) &&
             succeeds(serrate_graph_add_input(graph, "x", SERRATE_DTYPE_FLOAT32, "rows, width")) &&
             succeeds(serrate_graph_add_input(graph, "ids", SERRATE_DTYPE_INT64, "count")) &&
             succeeds(serrate_graph_add_input(graph, "shape", SERRATE_DTYPE_INT64, "2")) &&
             succeeds(serrate_graph_add_node(graph, "Gather", "x, ids", "chosen", "")) &&
             succeeds(serrate_graph_add_node(graph, "Softmax", "chosen", "weights", "")) &&
             succeeds(serrate_graph_add_node(graph, "Reshape", "weights, shape", "y", "")) &&
             succeeds(serrate_graph_add_output(graph, "y")),
         "a valid graph can be built");
  serrate_model_options options{};
  c.option(options.disabled_passes, 200);
  c.option(options.dtype, 4);
  c.option(options.int8_linears, 2);
  c.option(options.fp8_linears, 2);
  serrate_model* model = nullptr;
  code_of(serrate_model_create(cpu_context(), graph, c.versioned(options), &model));
  serrate_graph_destroy(graph);

  const int64_t rows = c.size(), width = c.size(), count = c.size();
  std::vector<serrate_tensor> inputs(3), outputs(1);
  c.input(inputs[0], SERRATE_DTYPE_FLOAT32, {rows, width});
  c.indices(inputs[1], {count}, Call::plus(rows, -1), SERRATE_DTYPE_INT64);
  c.input(inputs[2], SERRATE_DTYPE_INT64, {2});
  if (inputs[2].address != 0) write_integers(inputs[2], {c.flip() ? Call::plus(c.size(), -1) : width, count});
  c.output(outputs[0], SERRATE_DTYPE_FLOAT32, {width, count});
  const int64_t index = c.twists() ? c.size() : 0, input_count = c.twists() ? c.byte() % 5 - 1 : 3;
  serrate_tensor description;
  code_of(serrate_model_describe_input(model, index, &description));
  code_of(serrate_model_size_output(model, inputs.data(), input_count, index, &description, nullptr));
  code_of(serrate_model_run(model, inputs.data(), input_count, outputs.data(), 1, nullptr));
  for (const char* text :
       {serrate_model_input_name(model, index), serrate_model_output_name(model, index),
        serrate_model_operator_name(model, index), serrate_model_text(model, static_cast<int32_t>(index))}) {
    expect(serrate_model_operator_count(model, text) >= 0, "a count is not negative");
  }
  serrate_allocator_statistics statistics{};
  code_of(serrate_model_memory_statistics(model, c.versioned(statistics)));
  serrate_model_destroy(model);
}

void memory(Call& c) {
  serrate_allocator_options options{};
  c.option(options.kind, 2);
  options.limit_bytes = c.flip() ? Call::times(c.size(), 512) : 0;
  serrate_allocator* allocator = nullptr;
  if (!succeeds(serrate_allocator_create(cpu_context(), c.versioned(options), &allocator))) return;
  serrate_buffer* buffers[4] = {};
  for (int step = 0; step < 24 && !c.is_spent(); ++step) {
    serrate_buffer*& buffer = buffers[c.byte() % 4];
    const int64_t bytes = Call::times(c.size(), c.pick({1, 1000})), held = serrate_buffer_size(buffer);
    void* address = serrate_buffer_address(buffer);
    const int kind = c.byte() % 7;
    if (kind < 3) serrate_buffer_destroy(std::exchange(buffer, nullptr));
    if (kind == 0) code_of(serrate_allocator_allocate(allocator, bytes, nullptr, &buffer));
    if (kind == 1) code_of(serrate_buffer_create(cpu_context(), bytes, &buffer));
    if (kind == 3) code_of(serrate_allocator_trim(allocator, bytes));
    if (kind == 4) code_of(serrate_allocator_set_limit(allocator, bytes));
    if (kind == 5) code_of(serrate_fill(cpu_context(), address, c.byte() * 2 - 1, std::min(bytes, held), nullptr));
    if (kind == 6) {
      code_of(serrate_copy_on_device(cpu_context(), address, serrate_buffer_address(buffers[0]),
                                     std::min({bytes, held, serrate_buffer_size(buffers[0])}), nullptr));
    }
  }
  serrate_allocator_statistics statistics{};
  code_of(serrate_allocator_describe(allocator, c.versioned(statistics)));
  serrate_allocator_destroy(allocator);
  for (serrate_buffer* buffer : buffers) serrate_buffer_destroy(buffer);
}

void descriptions(Call& c) {
  serrate_context_options options{};
  c.option(options.device_type, 3);
  c.option(options.device_index, 2);
  c.option(options.threads, 4);
  serrate_context* context = nullptr;
  code_of(serrate_context_create(c.versioned(options), &context));
  serrate_device_info device{};
  code_of(serrate_context_describe(context, c.versioned(device)));
  code_of(serrate_context_poll_error(context));
  code_of(serrate_device_describe(options.device_type, options.device_index, c.versioned(device)));
  serrate_cuda_info cuda{};
  code_of(serrate_cuda_describe(c.versioned(cuda)));
  serrate_tune_args product{};
  for (int64_t* size : {&product.m, &product.k, &product.n}) *size = c.size();
  c.option(product.dtype, 11);
  serrate_tune_result tuned{};
  code_of(serrate_tune(context, c.versioned(product), c.versioned(tuned)));
  serrate_context_destroy(context);

  int64_t status[SERRATE_STATUS_SIZE];
  for (int64_t& field : status) c.option(field, 64);
  code_of(serrate_status_error(status));
}

constexpr Entry kEntries[] = {{"graph_by_calls", graph_by_calls},
                              {"model_tensors", model_tensors},
                              {"memory", memory},
                              {"descriptions", descriptions}};

}  // namespace

std::span<const Entry> other_entries() { return kEntries; }

}  // namespace fuzz
