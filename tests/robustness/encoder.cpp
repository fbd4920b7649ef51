#include "robustness/encoder.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "linear/reference.hpp"
#include "norm/reference.hpp"

namespace robustness {
namespace {

constexpr int64_t kHeads = 2, kDim = kHidden / kHeads, kInner = 96;

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string field(uint64_t number, int64_t value) { return varint(number << 3) + varint(static_cast<uint64_t>(value)); }
std::string field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

int64_t onnx_type(int32_t dtype) {
  constexpr int64_t kTypes[] = {0, 1, 10, 16, 11, 6, 7, 9, 3, 2};  // By SERRATE_DTYPE_ value.
  return kTypes[dtype];
}

struct Weights {
  struct Layer {
    Array weight, bias;  // The weight is [out, in].
  };

  Random random{1};
  Array words = random.normals(kFloat32, {kVocabulary, kHidden});
  Layer q = layer(kHidden, kHidden), k = layer(kHidden, kHidden), v = layer(kHidden, kHidden);
  Layer out = layer(kHidden, kHidden), up = layer(kHidden, kInner), down = layer(kInner, kHidden);
  Array scale = random.normals(kFloat32, {kHidden}, 0.1, 1), shift = random.normals(kFloat32, {kHidden}, 0.1);

  Layer layer(int64_t inputs, int64_t outputs) {
    return {random.normals(kFloat32, {outputs, inputs}, 0.12), random.normals(kFloat32, {outputs}, 0.2)};
  }
};

const Weights& weights() {
  static const Weights known;
  return known;
}

std::string write_encoder() {
  OnnxWriter onnx;
  const Weights& w = weights();
  const auto number = [&](double value) { return onnx.constant(filled(kFloat32, {}, value)); };
  const auto list = [&](const Sizes& values) { return onnx.constant(vector_of(kInt64, values)); };
  const auto norm = [&](const std::string& x) {
    return onnx.node("LayerNormalization", {x, onnx.constant(w.scale), onnx.constant(w.shift)});
  };
  const auto linear = [&](const std::string& x, const Weights::Layer& layer) {
    const std::string weight = onnx.node("Transpose", {onnx.constant(layer.weight)});
    return onnx.node("Add", {onnx.node("MatMul", {x, weight}), onnx.constant(layer.bias)});
  };
  const std::string ids = onnx.input("ids", kInt64, {"batch", "length"});
  const std::string mask = onnx.input("mask", kInt64, {"batch", "length"});
  std::string x = norm(onnx.node("Gather", {onnx.constant(w.words), ids}));
  const auto heads = [&](const Weights::Layer& layer, const Sizes& order) {
    return onnx.node("Transpose", {onnx.node("Reshape", {linear(x, layer), list({0, 0, kHeads, kDim})})}, "perm",
                     order);
  };
  const std::string keeps = onnx.node("Cast", {onnx.node("Unsqueeze", {mask, list({1, 2})})}, "to", {1});
  const std::string bias = onnx.node("Mul", {onnx.node("Sub", {number(1), keeps}), number(-largest_finite(kFloat32))});
  std::string scores = onnx.node("MatMul", {heads(w.q, {0, 2, 1, 3}), heads(w.k, {0, 2, 3, 1})});
  scores = onnx.node("Add", {onnx.node("Div", {scores, number(std::sqrt(double{kDim}))}), bias});
  std::string mixed = onnx.node("MatMul", {onnx.node("Softmax", {scores}), heads(w.v, {0, 2, 1, 3})});
  mixed = onnx.node("Reshape", {onnx.node("Transpose", {mixed}, "perm", {0, 2, 1, 3}), list({0, 0, kHidden})});
  x = norm(onnx.node("Add", {linear(mixed, w.out), x}));
  return onnx.finish({norm(onnx.node("Add", {linear(onnx.node("Gelu", {linear(x, w.up)}), w.down), x}))});
}

// `x` is the embeddings of one sentence's real tokens.
Array encode_exactly(Array x) {
  const Weights& w = weights();
  const auto norm = [&](const Array& rows, const Array& residual) {
    norm_tests::Inputs inputs;
    inputs.x = rows;
    inputs.residual = residual;
    inputs.scale = w.scale;
    inputs.bias = w.shift;
    return reference_norm(inputs, norm_tests::Precision::kExact).out;
  };
  const auto linear = [](const Array& rows, const Weights::Layer& layer, int32_t activation = 0) {
    return linear_tests::reference({rows, layer.weight, kFloat32, layer.bias, {}, {}, activation}).exact;
  };
  x = norm(x, {});
  const Array q = linear(x, w.q), k = linear(x, w.k), v = linear(x, w.v);
  Array mixed = filled(kFloat64, x.shape);
  for (int64_t query = 0; query < x.size(); query += kDim) {
    double total = 0;
    for (int64_t key = query % kHidden; key < x.size(); key += kHidden) {
      const double dot = std::inner_product(&q.values[query], &q.values[query] + kDim, &k.values[key], 0.0);
      const double weight = std::exp(dot / std::sqrt(double{kDim}));
      for (int64_t d = 0; d < kDim; ++d) mixed[query + d] += weight * v[key + d];
      total += weight;
    }
    for (int64_t d = 0; d < kDim; ++d) mixed[query + d] /= total;
  }
  x = norm(linear(mixed, w.out), x);
  return norm(linear(linear(x, w.up, SERRATE_ACTIVATION_GELU), w.down), x);
}

void append_row(Array& rows, const Array& from, int64_t row) {
  rows.values.insert(rows.values.end(), &from.values[row * kHidden], &from.values[row * kHidden] + kHidden);
  ++rows.shape[0];
}

}  // namespace

std::string OnnxWriter::input(const std::string& name, int32_t dtype, const std::vector<std::string>& shape) {
  std::string sizes;
  for (const std::string& size : shape) {
    sizes += field(1, std::isdigit(size[0]) != 0 ? field(1, std::stol(size)) : field(2, size));
  }
  graph_ += field(11, field(1, name) + field(2, field(1, field(1, onnx_type(dtype)) + field(2, sizes))));
  return name;
}

std::string OnnxWriter::constant(const Array& value) {
  std::string name = text("constant%d", ++values_);
  std::string tensor, bytes(static_cast<size_t>(value.size() * dtype_bytes(value.dtype)), 0);
  for (const int64_t size : value.shape) tensor += field(1, size);
  for (int64_t i = 0; i < value.size(); ++i) encode(value.dtype, value[i], &bytes[i * dtype_bytes(value.dtype)]);
  graph_ += field(5, tensor + field(2, onnx_type(value.dtype)) + field(8, name) + field(9, bytes));
  return name;
}

std::string OnnxWriter::node(const std::string& type, const std::vector<std::string>& inputs,
                             const std::string& attribute, const Sizes& values) {
  std::string name = text("value%d", ++values_);
  std::string node = field(2, name) + field(4, type);
  for (const std::string& input : inputs) node += field(1, input);
  const bool is_list = attribute == "perm";
  std::string contents = field(1, attribute) + field(20, is_list ? 7 : 2);
  for (const int64_t value : values) contents += field(is_list ? 8 : 3, value);
  graph_ += field(1, attribute.empty() ? node : node + field(5, contents));
  return name;
}

std::string OnnxWriter::finish(const std::vector<std::string>& outputs) const {
  std::string graph = graph_;
  for (const std::string& output : outputs) graph += field(12, field(1, output));
  return field(1, 9) + field(7, graph) + field(8, field(2, 20));
}

Model make_model(const Backend& backend, const std::string& file, serrate_model_options options) {
  options.struct_size = sizeof options;
  serrate_graph* graph = nullptr;
  must(serrate_graph_parse(file.data(), std::ssize(file), &graph));
  serrate_model* model = nullptr;
  const Outcome outcome = serrate_model_create(backend.context, graph, &options, &model);
  serrate_graph_destroy(graph);
  must(outcome);
  return {model, serrate_model_destroy};
}

const std::string& encoder_file() {
  static const std::string file = write_encoder();
  return file;
}

Sentences::Sentences(Random& random, const Sizes& shape) {
  const Sizes sizes = shape.empty() ? Sizes{random.integer(1, 4), random.pick({3, 12, 40})} : shape;
  ids = random.integers(kInt64, sizes, 0, kVocabulary - 1);
  mask = random.integers(kInt64, sizes, 0, 1);
  for (int64_t b = 0; b < sizes[0]; ++b) mask[b * sizes[1] + random.integer(0, sizes[1] - 1)] = 1;
}

int64_t Sentences::some_token(Random& random) const {
  int64_t token = 0;
  do token = random.integer(0, mask.size() - 1);
  while (mask[token] == 0);
  return token;
}

EncoderRun::EncoderRun(Backend on, Model of, const Sentences& sentences)
    : backend(std::move(on)),
      model(std::move(of)),
      ids(input(backend, sentences.ids)),
      mask(input(backend, sentences.mask)),
      states(output(backend, kFloat32, {sentences.ids.shape[0], sentences.ids.shape[1], kHidden})) {}

serrate_error* EncoderRun::enqueue() const {
  const serrate_tensor inputs[] = {ids, mask};
  return serrate_model_run(model.get(), inputs, 2, &states.raw(), 1, backend.stream);
}

Outcome EncoderRun::complete() const {
  Outcome outcome = enqueue();
  return outcome.code == SERRATE_OK ? finish(backend) : outcome;
}

Verdict has_right_states(const Array& states, const Sentences& sentences, double tolerance) {
  const int64_t length = sentences.ids.shape[1];
  for (int64_t first = 0; first < sentences.ids.size(); first += length) {
    Array embeddings{kFloat64, {0, kHidden}}, found = embeddings;
    for (int64_t token = first; token < first + length; ++token) {
      if (sentences.mask[token] == 0) continue;
      append_row(embeddings, weights().words, static_cast<int64_t>(sentences.ids[token]));
      append_row(found, states, token);
    }
    if (Verdict verdict = is_close(found, encode_exactly(embeddings), tolerance); !verdict) return verdict;
  }
  return {};
}

Verdict encodes(const Backend& backend, const Model& model, const Sentences& sentences, double tolerance) {
  const EncoderRun run(backend, model, sentences);
  const Verdict ran = succeeds(run.complete());
  return ran ? has_right_states(run.states.read(), sentences, tolerance) : ran;
}

}  // namespace robustness
