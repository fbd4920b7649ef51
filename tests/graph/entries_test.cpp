// What the C entries of graphs and models do that the language layers hide.
#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "serrate/model.h"

namespace {

bool says(serrate_error* error, const char* text) {
  const std::string message = serrate_error_message(error);
  serrate_error_destroy(error);
  CAPTURE(message);
  return error != nullptr && message.find(text) != std::string::npos;
}

}  // namespace

TEST_SUITE("graph/entries") {
  TEST_CASE("names must be UTF-8, and messages always are") {
    serrate_graph* graph = nullptr;
    CHECK(says(serrate_graph_load("caf\xe9/\xc3\xa9\xff.onnx", &graph), "caf\\xe9/\xc3\xa9\\xff.onnx"));
    REQUIRE(serrate_graph_create(20, &graph) == nullptr);
    CHECK(serrate_graph_add_output(graph, "\xc2\x80\xed\x9f\xbf\xee\x80\x80\xf4\x8f\xbf\xbf") == nullptr);
    // Cut short, spelt too long, a surrogate, and beyond Unicode.
    for (const char* name : {"\xe2\x82", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
      CHECK(says(serrate_graph_add_output(graph, name), "it must be UTF-8"));
      CHECK(says(serrate_graph_add_input(graph, "x", SERRATE_DTYPE_FLOAT32, name), "shape is '\\x"));
      CHECK(says(serrate_graph_add_node(graph, "Relu", "x", name, ""), "outputs is '\\x"));
    }
    serrate_graph_destroy(graph);
  }

  TEST_CASE("a model outlives its graph and context, and checks each run") {
    const serrate_context_options cpu{sizeof cpu, SERRATE_DEVICE_CPU, 0, 1, 0};
    serrate_context* context = nullptr;
    serrate_graph* graph = nullptr;
    serrate_model* model = nullptr;
    REQUIRE(serrate_context_create(&cpu, &context) == nullptr);
    REQUIRE(serrate_graph_create(20, &graph) == nullptr);
    REQUIRE(serrate_graph_add_input(graph, "x", SERRATE_DTYPE_FLOAT32, " rows , 2") == nullptr);
    const float halves[] = {0.5F, -1, 1.5F, -1};
    const int64_t pair[] = {2};
    serrate_tensor every_other = serrate_dense_tensor(halves, SERRATE_DTYPE_FLOAT32, 1, pair);
    every_other.strides[0] = 2;
    REQUIRE(serrate_graph_add_constant(graph, "shift", &every_other) == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "Transpose", "bent", "y", "perm=[1, 0]") == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "LeakyRelu", "sum", "bent", "alpha = 2") == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "Add", "x, shift", "sum", "") == nullptr);
    REQUIRE(serrate_graph_add_output(graph, "y") == nullptr);
    CHECK(says(serrate_graph_add_node(graph, "Relu", "x", "z", "axis"), "not of the form name=value"));
    CHECK(says(serrate_graph_add_node(graph, "Relu", "x", "z", "perm=[1, 0"), "brackets"));
    CHECK(says(serrate_graph_add_node(graph, "Relu", "x", "z", nullptr), "attributes is null"));
    CHECK(says(serrate_graph_add_input(graph, "z", 77, ""), "dtype is 77"));
    CHECK(says(serrate_graph_add_input(graph, "z", SERRATE_DTYPE_FLOAT8_E4M3, ""), "cannot hold the type float8"));
    const serrate_model_options unknown_pass{sizeof unknown_pass, 1 << 20, 0, 0, 0, 0, 0};
    CHECK(says(serrate_model_create(context, graph, &unknown_pass, &model), "disabled_passes is 1048576"));
    REQUIRE(serrate_model_create(context, graph, nullptr, &model) == nullptr);
    serrate_graph_destroy(graph);
    serrate_context_destroy(context);

    const float x[] = {1, 2, -3, 4, 5, -6};
    const int64_t shape[] = {3, 2};
    serrate_tensor in = serrate_dense_tensor(x, SERRATE_DTYPE_FLOAT32, 2, shape), out;
    REQUIRE(serrate_model_size_output(model, &in, 1, 0, &out, nullptr) == nullptr);
    CHECK(says(serrate_model_run(model, &in, 1, &out, 1, nullptr), "'y' has a null address"));
    std::vector<float> y(6);
    out.address = reinterpret_cast<int64_t>(y.data());
    REQUIRE(serrate_model_run(model, &in, 1, &out, 1, nullptr) == nullptr);
    CHECK(y == std::vector<float>{1.5, -5, 5.5, 3.5, 5.5, -9});

    CHECK(says(serrate_model_run(model, &in, 0, &out, 1, nullptr), "input_count is 0; the model has 1"));
    CHECK(says(serrate_model_run(model, nullptr, 1, &out, 1, nullptr), "inputs is null"));
    CHECK(says(serrate_model_describe_output(model, 1, &out), "index is 1; it must be below 1"));
    in.strides[0] = 0;
    CHECK(says(serrate_model_run(model, &in, 1, &out, 1, nullptr), "input 'x' must be row-major"));
    in.device_type = SERRATE_DEVICE_CUDA;
    CHECK(says(serrate_model_run(model, &in, 1, &out, 1, nullptr), "input 'x' is on CUDA device 0"));
    CHECK(std::string(serrate_model_input_name(model, 1)).empty());
    CHECK(std::string(serrate_model_text(model, 4)).empty());
    serrate_model_destroy(model);
  }

  TEST_CASE("optional inputs follow the others, and no output overlaps any tensor") {
    const serrate_context_options cpu{sizeof cpu, SERRATE_DEVICE_CPU, 0, 1, 0};
    serrate_context* context = nullptr;
    serrate_graph* graph = nullptr;
    serrate_model* model = nullptr;
    REQUIRE(serrate_context_create(&cpu, &context) == nullptr);
    REQUIRE(serrate_graph_create(20, &graph) == nullptr);
    float memory[] = {1, 2, 3, 10, 0, 0, 0, 0};
    const auto at = [&](int place, int64_t size) {
      return serrate_dense_tensor(memory + place, SERRATE_DTYPE_FLOAT32, 1, &size);
    };
    const serrate_tensor one = at(0, 1);
    for (const char* name : {"a", "b"}) {
      REQUIRE(serrate_graph_add_input(graph, name, SERRATE_DTYPE_FLOAT32, "1") == nullptr);
      REQUIRE(serrate_graph_add_constant(graph, name, &one) == nullptr);
    }
    REQUIRE(serrate_graph_add_input(graph, "x", SERRATE_DTYPE_FLOAT32, "n") == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "Mul", "x, b", "y", "") == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "Sub", "a, b", "z", "") == nullptr);
    for (const char* name : {"y", "z"}) REQUIRE(serrate_graph_add_output(graph, name) == nullptr);
    REQUIRE(serrate_model_create(context, graph, nullptr, &model) == nullptr);
    serrate_graph_destroy(graph);
    serrate_context_destroy(context);
    CHECK(serrate_model_input_count(model) == 1);
    CHECK(serrate_model_optional_input_count(model) == 2);
    CHECK(std::string(serrate_model_optional_input_name(model, 1)) == "b");

    serrate_tensor in[] = {at(0, 3), {}, at(3, 1), {}}, out[2];
    CHECK(says(serrate_model_size_outputs(model, in, 3, out, 1, nullptr), "description_count is 1; the model has 2"));
    REQUIRE(serrate_model_size_outputs(model, in, 3, out, 2, nullptr) == nullptr);
    CHECK((out[0].shape[0] == 3 && out[1].shape[0] == 1));
    const auto run = [&](int count, int y, int z) {
      const serrate_tensor outputs[] = {at(y, 3), at(z, 1)};
      return serrate_model_run(model, in, count, outputs, 2, nullptr);
    };
    REQUIRE(run(3, 4, 7) == nullptr);
    CHECK(std::vector(memory + 4, memory + 8) == std::vector<float>{10, 20, 30, -9});
    REQUIRE(run(2, 4, 7) == nullptr);
    CHECK(std::vector(memory + 4, memory + 8) == std::vector<float>{1, 2, 3, 0});
    CHECK(says(run(4, 4, 7), "input_count is 4; the model has 1, and 2 optional"));
    CHECK(says(run(3, 4, 6), "output 'z' overlaps 'y'"));
    in[2] = at(1, 1);
    CHECK(says(run(3, 4, 2), "output 'z' overlaps 'x'"));
    in[2] = at(6, 1);
    CHECK(says(run(3, 4, 7), "output 'y' overlaps 'b'"));
    serrate_model_destroy(model);
  }

  TEST_CASE("a model's empty inputs may have null addresses") {
    const serrate_context_options cpu{sizeof cpu, SERRATE_DEVICE_CPU, 0, 1, 0};
    serrate_context* context = nullptr;
    serrate_graph* graph = nullptr;
    serrate_model* model = nullptr;
    REQUIRE(serrate_context_create(&cpu, &context) == nullptr);
    REQUIRE(serrate_graph_create(20, &graph) == nullptr);
    REQUIRE(serrate_graph_add_input(graph, "x", SERRATE_DTYPE_FLOAT32, "rows, depth") == nullptr);
    REQUIRE(serrate_graph_add_node(graph, "Gemm", "x, x", "y", "transB=1") == nullptr);
    REQUIRE(serrate_graph_add_output(graph, "y") == nullptr);
    REQUIRE(serrate_model_create(context, graph, nullptr, &model) == nullptr);
    const int64_t empty[] = {3, 0}, square[] = {3, 3};
    std::vector<float> sums(9, 1);
    const serrate_tensor x = serrate_dense_tensor(nullptr, SERRATE_DTYPE_FLOAT32, 2, empty);
    const serrate_tensor y = serrate_dense_tensor(sums.data(), SERRATE_DTYPE_FLOAT32, 2, square);
    CHECK(serrate_model_run(model, &x, 1, &y, 1, nullptr) == nullptr);
    CHECK(sums == std::vector<float>(9, 0));
    serrate_model_destroy(model);
    serrate_graph_destroy(graph);
    serrate_context_destroy(context);
  }

  TEST_CASE("null handles are harmless") {
    serrate_graph* graph = nullptr;
    CHECK(says(serrate_graph_create(10, &graph), "opset is 10"));
    CHECK(says(serrate_graph_load(nullptr, &graph), "path is null"));
    CHECK(says(serrate_graph_parse(nullptr, 4, &graph), "contents is null"));
    CHECK(says(serrate_graph_add_output(nullptr, "y"), "graph is null"));
    CHECK(says(serrate_model_run(nullptr, nullptr, 0, nullptr, 0, nullptr), "model is null"));
    CHECK(serrate_model_input_count(nullptr) + serrate_model_operator_count(nullptr, "add") == 0);
    CHECK(std::string(serrate_model_text(nullptr, SERRATE_TEXT_REPORT)).empty());
    serrate_graph_destroy(nullptr);
    serrate_model_destroy(nullptr);
  }
}
