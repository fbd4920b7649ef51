#include "model_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

namespace serrate::cli {
namespace {

// The vocabulary's size is not known, so these bounds on the token ids are tried in turn.
constexpr int kIdBounds[] = {1000, 64, 8, 2};

// Host memory that holds elements of any type.
struct Array {
  serrate_tensor tensor{};
  std::vector<double> memory;

  Array(int32_t dtype, int32_t rank, const int64_t* shape) {
    double count = 1;
    for (int axis = 0; axis < rank; ++axis) count *= static_cast<double>(shape[axis]);
    if (count > 1e10) throw std::runtime_error(fmt::format("a tensor of {} elements is too large to check", count));
    memory.resize(static_cast<size_t>(count));
    tensor = serrate_dense_tensor(memory.data(), dtype, rank, shape);
    tensor.device_type = SERRATE_DEVICE_CPU;
  }
  Array(Array&&) = default;
};

// The library's own Cast knows every type.
Array cast(const Array& from, int32_t dtype) {
  constexpr int kOnnxTypes[] = {0, 1, 10, 16, 11, 6, 7, 9, 3, 2};  // By SERRATE_DTYPE_ value.
  serrate_graph* made = nullptr;
  check(serrate_graph_create(23, &made));
  const OwnedGraph graph(made, serrate_graph_destroy);
  check(serrate_graph_add_constant(made, "x", &from.tensor));
  check(serrate_graph_add_node(made, "Cast", "x", "y", fmt::format("to={}", kOnnxTypes[dtype]).c_str()));
  check(serrate_graph_add_output(made, "y"));
  const serrate_model_options options{sizeof options, SERRATE_PASS_ALL, 0, 0, 0};
  const OwnedModel model = make_model(open_context(SERRATE_DEVICE_CPU, 0).get(), made, options);
  Array to(dtype, from.tensor.rank, from.tensor.shape);
  check(serrate_model_run(model.get(), nullptr, 0, &to.tensor, 1, nullptr));
  return to;
}

bool is_float(int32_t dtype) { return dtype <= SERRATE_DTYPE_FLOAT64; }

bool contains(const std::string& name, const char* part) { return name.find(part) != std::string::npos; }

// An input's sizes as the dump writes them, "input ids: int64[batch, length]". Sizes that must be equal have one name.
std::vector<std::string> size_names(const serrate_model* model, const std::string& input) {
  const std::string dump = fmt::format("\n{}", serrate_model_text(model, SERRATE_TEXT_DUMP));
  const std::string label = fmt::format("\ninput {}: ", input);
  const size_t start = dump.find('[', dump.find(label) + label.size()) + 1;
  std::vector<std::string> names(1);
  int depth = 0;
  for (const char letter : dump.substr(start, dump.find("]\n", start) - start)) {
    depth += (letter == '(') - (letter == ')');
    if (letter == ',' && depth == 0) {
      names.emplace_back();
    } else if (letter != ' ') {
      names.back() += letter;
    }
  }
  return names;
}

// Every row but the first is shorter; in turn they are padded on the right, on the left and in the middle.
void fill_mask(Array& mask, std::mt19937& random) {
  const int64_t rows = mask.tensor.shape[0], length = mask.tensor.shape[1];
  std::ranges::fill(mask.memory, 1);
  for (int64_t row = 1; row < rows && length > 2; ++row) {
    const int64_t padding = 1 + static_cast<int64_t>(random() % (length - 2));
    const int64_t starts[] = {1, length - padding, 0};
    std::fill_n(mask.memory.begin() + row * length + starts[row % 3], padding, 0);
  }
}

class Checker {
 public:
  Checker(serrate_context* context, const serrate_model* model, const CheckOptions& options)
      : context_(context), model_(model), options_(options) {
    for (const std::string& text : options.shapes) {
      const size_t sign = text.rfind('=');
      std::istringstream sizes(text.substr(sign + 1));
      std::vector<int64_t>& shape = shapes_[text.substr(0, sign)];
      for (std::string size; std::getline(sizes, size, 'x');) {
        if (size.empty() || size.size() > 9 || size.find_first_not_of("0123456789") != std::string::npos) {
          throw CLI::ValidationError("--shape", text + " is not of the form NAME=2x12x64");
        }
        shape.push_back(std::stoll(size));
      }
      require_input(text.substr(0, sign));
      const std::vector<std::string> names = size_names(model, text.substr(0, sign));
      for (size_t axis = 0; axis < std::min(names.size(), shape.size()); ++axis) sizes_[names[axis]] = shape[axis];
    }
    if (!options.mask.empty()) require_input(options.mask);
  }

  // Makes inputs that the plain model accepts, and returns its outputs.
  std::vector<Array> run_plain() {
    for (size_t attempt = 0;; ++attempt) {
      make_inputs(kIdBounds[attempt]);
      std::vector<Array> outputs;
      serrate_error* error = run(model_, outputs);
      if (serrate_error_code(error) != SERRATE_ERROR_FAULT || attempt + 1 == std::size(kIdBounds)) {
        check(error);
        return outputs;
      }
      serrate_error_destroy(error);
    }
  }

  serrate_error* run(const serrate_model* model, std::vector<Array>& outputs) const {
    std::vector<serrate_tensor> in, out;
    for (const Array& input : inputs_) in.push_back(input.tensor);
    for (int64_t index = 0; index < serrate_model_output_count(model); ++index) {
      serrate_tensor sized;
      check(serrate_model_size_output(model, in.data(), std::ssize(in), index, &sized, nullptr));
      out.push_back(outputs.emplace_back(sized.dtype, sized.rank, sized.shape).tensor);
    }
    serrate_error* error = serrate_model_run(model, in.data(), std::ssize(in), out.data(), std::ssize(out), nullptr);
    return error != nullptr ? error : serrate_context_poll_error(context_);
  }

  // Whether each of an output's rows stands for a real token; empty if the output is not laid out by token.
  std::vector<double> real_rows(const serrate_tensor& output) const {
    const bool by_token = output.rank >= 2 && output.shape[0] == mask_shape_[0] && output.shape[1] == mask_shape_[1];
    return by_token ? mask_ : std::vector<double>();
  }

 private:
  void require_input(const std::string& name) const {
    for (int64_t index = 0; index < serrate_model_input_count(model_); ++index) {
      if (name == serrate_model_input_name(model_, index)) return;
    }
    throw std::runtime_error(fmt::format("the model has no input '{}'", name));
  }

  void make_inputs(int id_bound) {
    std::mt19937 random(options_.seed);
    inputs_.clear();
    for (int64_t index = 0; index < serrate_model_input_count(model_); ++index) {
      const std::string name = serrate_model_input_name(model_, index);
      serrate_tensor declared;
      check(serrate_model_describe_input(model_, index, &declared));
      std::vector<int64_t> shape(declared.shape, declared.shape + declared.rank);
      std::vector<std::string> names = size_names(model_, name);
      names.resize(shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const int64_t usual = axis == 0 ? options_.batch : options_.length;
        if (shape[axis] < 0) shape[axis] = sizes_.try_emplace(names[axis], usual).first->second;
      }
      if (shapes_.contains(name)) shape = shapes_.at(name);
      if (shape.size() > SERRATE_MAX_RANK) throw std::runtime_error(fmt::format("'{}' is given too many axes", name));
      Array values(SERRATE_DTYPE_FLOAT64, static_cast<int32_t>(shape.size()), shape.data());
      if (shape.size() == 2 && (options_.mask.empty() ? contains(name, "mask") : name == options_.mask)) {
        fill_mask(values, random);
        mask_ = values.memory;
        std::ranges::copy(shape, mask_shape_);
      } else {
        fill(values, name, declared.dtype, id_bound, random);
      }
      inputs_.push_back(cast(values, declared.dtype));
    }
  }

  static void fill(Array& values, const std::string& name, int32_t dtype, int id_bound, std::mt19937& random) {
    std::normal_distribution<double> normal;
    const int64_t width = values.tensor.rank == 0 ? 1 : values.tensor.shape[values.tensor.rank - 1];
    for (int64_t i = 0; i < std::ssize(values.memory); ++i) {
      double& value = values.memory[i];
      if (is_float(dtype)) {
        value = normal(random);
      } else if (contains(name, "mask")) {
        value = 1;
      } else if (contains(name, "position")) {
        value = static_cast<double>(i % width);
      } else if (!contains(name, "type") && !contains(name, "segment")) {
        value = static_cast<double>(random() % (dtype == SERRATE_DTYPE_BOOL ? 2 : id_bound));
      }
    }
  }

  serrate_context* context_;
  const serrate_model* model_;
  const CheckOptions& options_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, int64_t> sizes_;  // By name, so that every input has the same.
  std::vector<Array> inputs_;
  std::vector<double> mask_;
  int64_t mask_shape_[2] = {-1, -1};
};

struct Difference {
  double largest = 0, scale = 1, cosine = 1;
};

Difference compare(const std::vector<double>& plain, const std::vector<double>& other,
                   const std::vector<double>& rows) {
  Difference difference;
  double dot = 0, plain_squares = 0, other_squares = 0;
  for (size_t i = 0; i < plain.size(); ++i) {
    const double a = plain[i], b = other[i];
    if (!rows.empty() && rows[i / (plain.size() / rows.size())] == 0) continue;
    if (!std::isfinite(a) || !std::isfinite(b)) {
      if (a != b && !(std::isnan(a) && std::isnan(b))) difference.largest = INFINITY;
      continue;
    }
    difference.largest = std::max(difference.largest, std::abs(a - b));
    difference.scale = std::max(difference.scale, std::abs(a));
    dot += a * b;
    plain_squares += a * a;
    other_squares += b * b;
  }
  if (difference.largest > 0) difference.cosine = dot / std::sqrt(plain_squares * other_squares);
  return difference;
}

double default_tolerance(const serrate_model_options& options, int32_t output_dtype) {
  const auto uses = [&](int32_t dtype) { return options.dtype == dtype || output_dtype == dtype; };
  if (options.int8_linears != 0 || uses(SERRATE_DTYPE_BFLOAT16)) return 1e-1;
  return uses(SERRATE_DTYPE_FLOAT16) ? 2e-2 : 1e-3;
}

}  // namespace

OwnedContext open_context(int32_t device_type, int32_t device_index) {
  const serrate_context_options options{sizeof options, device_type, device_index, 0, 0};
  serrate_context* context = nullptr;
  check(serrate_context_create(&options, &context));
  return {context, serrate_context_destroy};
}

OwnedModel make_model(serrate_context* context, const serrate_graph* graph, const serrate_model_options& options) {
  serrate_model* model = nullptr;
  check(serrate_model_create(context, graph, &options, &model));
  return {model, serrate_model_destroy};
}

bool check_model(serrate_context* context, const serrate_model* plain, const serrate_model* optimised,
                 const serrate_model_options& made_with, const CheckOptions& options) {
  Checker checker(context, plain, options);
  const std::vector<Array> expected = checker.run_plain();
  std::vector<Array> found;
  check(checker.run(optimised, found));
  const bool drops_padding = serrate_model_operator_count(optimised, "unpack") > 0;
  bool passes = true;
  for (size_t index = 0; index < expected.size(); ++index) {
    const serrate_tensor& tensor = expected[index].tensor;
    const std::vector<double> rows = drops_padding ? checker.real_rows(tensor) : std::vector<double>();
    const Difference difference = compare(cast(expected[index], SERRATE_DTYPE_FLOAT64).memory,
                                          cast(found[index], SERRATE_DTYPE_FLOAT64).memory, rows);
    const double limit =
        difference.scale * (options.tolerance > 0 ? options.tolerance : default_tolerance(made_with, tensor.dtype));
    passes &= difference.largest <= limit;
    fmt::print("check {}{}: largest difference {:.2e} (limit {:.2e}), cosine {:.6f}: {}\n",
               serrate_model_output_name(plain, static_cast<int64_t>(index)), rows.empty() ? "" : " on real tokens",
               difference.largest, limit, difference.cosine, difference.largest <= limit ? "ok" : "FAILED");
  }
  return passes;
}

}  // namespace serrate::cli
