#include "model.hpp"

#include <cctype>

#include "expect.hpp"
#include "memory.hpp"

namespace fuzz {
namespace {

serrate_model_options options_for(uint64_t choices) {
  serrate_model_options options{};
  options.struct_size = sizeof options;
  options.dtype = static_cast<int32_t>(choices & 3);
  options.int8_linears = static_cast<int32_t>(choices >> 2 & 1);
  options.zero_padding = static_cast<int32_t>(choices >> 4 & 1);
  options.disabled_passes = (choices & 8) != 0 ? SERRATE_PASS_ALL : static_cast<int32_t>(choices >> 8 & 255);
  return options;
}

// A few bytes can ask for hours of honest work. The dump writes each value's type as in "float32[batch, 384]".
bool has_small_values(const char* dump) {
  for (const char* at = dump; *at != 0; ++at) {
    if (*at != '[' || at == dump || std::isalnum(static_cast<unsigned char>(at[-1])) == 0) continue;
    double elements = 1;
    while (at[1] != 0 && at[1] != ']') {
      char* end = nullptr;
      if (std::isdigit(static_cast<unsigned char>(*++at)) == 0) continue;
      elements *= static_cast<double>(std::max(std::strtoull(at, &end, 10), 1ULL));
      at = end - 1;
    }
    if (elements > 4096) return false;
  }
  return true;
}

bool give_memory(serrate_tensor& tensor, Memory& memory) {
  tensor = serrate_dense_tensor(nullptr, tensor.dtype, tensor.rank, tensor.shape);
  const std::optional<int64_t> bytes = small_span(tensor);
  if (!bytes) return false;
  char* data = *bytes == 0 ? nullptr : memory.allocate(*bytes);
  write_noise(data, *bytes, tensor.dtype, false);
  tensor.address = reinterpret_cast<intptr_t>(data);
  return true;
}

// An axis that varies gets the size `even` or `odd`, by its position.
void run(const serrate_model* model, int64_t even, int64_t odd, const std::vector<int64_t>& integers) {
  Memory memory;
  std::vector<serrate_tensor> inputs(serrate_model_input_count(model)), outputs(serrate_model_output_count(model));
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    serrate_tensor& input = inputs[i];
    expect(succeeds(serrate_model_describe_input(model, i, &input)), "each input has a description");
    for (int axis = 0; axis < input.rank; ++axis) {
      if (input.shape[axis] == -1) input.shape[axis] = axis % 2 == 0 ? even : odd;
    }
    if (!give_memory(input, memory)) return;
    if (!is_float(input.dtype)) write_integers(input, integers);
  }
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    expect(succeeds(serrate_model_describe_output(model, i, &outputs[i])), "each output has a description");
    if (!succeeds(serrate_model_size_output(model, inputs.data(), std::ssize(inputs), i, &outputs[i], nullptr))) return;
    if (!give_memory(outputs[i], memory)) return;
  }
  code_of(serrate_model_run(model, inputs.data(), std::ssize(inputs), outputs.data(), std::ssize(outputs), nullptr));
}

}  // namespace

void exercise_model(const serrate_graph* graph, uint64_t choices) {
  const serrate_model_options options = options_for(choices);
  serrate_model* model = nullptr;
  const int32_t code = code_of(serrate_model_create(cpu_context(), graph, &options, &model));
  expect(code != SERRATE_ERROR_OUT_OF_MEMORY, "a small graph needs little memory to load");
  if (code != SERRATE_OK) return;
  expect_utf8(serrate_model_text(model, SERRATE_TEXT_REPORT));
  expect_utf8(serrate_model_text(model, SERRATE_TEXT_IMPORTED_DUMP));
  if (has_small_values(serrate_model_text(model, SERRATE_TEXT_DUMP))) {
    constexpr int64_t kSizes[][2] = {{2, 3}, {0, 2}, {2, 0}, {1, 1}};
    run(model, 3, 3, {1, 1, 0, 1});
    run(model, kSizes[choices >> 4 & 3][0], kSizes[choices >> 4 & 3][1],
        (choices & 64) != 0 ? std::vector<int64_t>{2, -1, 0, 9, -7} : std::vector<int64_t>{choices >> 7 & 1 ? 0 : 1});
  }
  serrate_model_destroy(model);
}

}  // namespace fuzz
