#include "model_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <sstream>

#include "escaped.hpp"

namespace serrate::cli {
namespace {

// The vocabulary's size is not known, so these bounds on the token ids are tried in turn.
constexpr int kIdBounds[] = {1000, 64, 8, 2};
// Nor is the longest length. Positions past 256 are where a 16-bit type would round them.
constexpr int64_t kShortLength = 24, kLongLengths[] = {1024, 512, 256, 128, 64};
// Numbers this far from zero are a mask's, and say nothing of the size of the others.
constexpr double kLeastMaskMagnitude = 9000;

struct Trial {
  int64_t batch, length;
  bool negative_ids = false;
};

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
  const OwnedModel model =
      make_model(open_context(SERRATE_DEVICE_CPU, 0).get(), made, without_passes(SERRATE_PASS_ALL));
  Array to(dtype, from.tensor.rank, from.tensor.shape);
  check(serrate_model_run(model.get(), nullptr, 0, &to.tensor, 1, nullptr));
  return to;
}

bool is_float(int32_t dtype) { return dtype <= SERRATE_DTYPE_FLOAT64; }

bool contains(const std::string& name, const char* part) { return name.find(part) != std::string::npos; }

// An input's sizes as the dump writes them on that input's line, "input ids: int64[batch, length]". Sizes that must be
// equal have one name. The input's own name is of no use to find it, since the dump escapes names.
std::vector<std::string> size_names(const serrate_model* model, int64_t input) {
  const char* start = serrate_model_text(model, SERRATE_TEXT_DUMP);
  for (int64_t i = 0; i < input; ++i) start = std::strchr(start, '\n') + 1;
  const std::string_view line(start, std::strchr(start, '\n') - 1);
  // Escaping leaves the name's colons as they are.
  const std::string_view name = serrate_model_input_name(model, input);
  size_t colon = line.find(':');
  for (int64_t i = std::ranges::count(name, ':'); i > 0; --i) colon = line.find(':', colon + 1);
  std::vector<std::string> names(1);
  int depth = 0;
  for (const char letter : line.substr(line.find('[', colon) + 1)) {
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
          throw CLI::ValidationError("--shape", escaped(text) + " is not of the form NAME=2x12x64");
        }
        shape.push_back(std::stoll(size));
      }
      const std::vector<std::string> names = size_names(model, find_input(text.substr(0, sign)));
      for (size_t axis = 0; axis < std::min(names.size(), shape.size()); ++axis) sizes_[names[axis]] = shape[axis];
    }
    if (!options.mask.empty()) find_input(options.mask);
  }

  // Makes inputs that the plain model accepts, and gives its outputs; or returns why it took none.
  serrate_error* run_plain(const Trial& trial, std::vector<Array>& outputs) {
    for (size_t attempt = 0;; ++attempt) {
      make_inputs(trial, kIdBounds[attempt]);
      serrate_error* error = run(model_, outputs);
      if (serrate_error_code(error) != SERRATE_ERROR_FAULT || attempt + 1 == std::size(kIdBounds)) return error;
      serrate_error_destroy(error);
    }
  }

  // Whether the last inputs had a size that the trial's length set, and any token id.
  bool used_length() const { return used_length_; }
  bool used_ids() const { return used_ids_; }

  serrate_error* run(const serrate_model* model, std::vector<Array>& outputs) const {
    std::vector<serrate_tensor> in, out;
    outputs.clear();
    for (const Array& input : inputs_) in.push_back(input.tensor);
    for (int64_t index = 0; index < serrate_model_output_count(model); ++index) {
      serrate_tensor sized;
      if (auto* error = serrate_model_size_output(model, in.data(), std::ssize(in), index, &sized, nullptr))
        return error;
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
  int64_t find_input(const std::string& name) const {
    for (int64_t index = 0; index < serrate_model_input_count(model_); ++index) {
      if (name == serrate_model_input_name(model_, index)) return index;
    }
    throw std::runtime_error(fmt::format("the model has no input '{}'", escaped(name)));
  }

  void make_inputs(const Trial& trial, int id_bound) {
    std::map<std::string, int64_t> sizes = sizes_;
    std::mt19937 random(options_.seed);
    inputs_.clear();
    for (int64_t index = 0; index < serrate_model_input_count(model_); ++index) {
      const std::string name = serrate_model_input_name(model_, index);
      serrate_tensor declared;
      check(serrate_model_describe_input(model_, index, &declared));
      std::vector<int64_t> shape(declared.shape, declared.shape + declared.rank);
      std::vector<std::string> names = size_names(model_, index);
      names.resize(shape.size());
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] >= 0) continue;
        const auto [size, is_new] = sizes.try_emplace(names[axis], axis == 0 ? trial.batch : trial.length);
        shape[axis] = size->second;
        used_length_ |= is_new && axis > 0;
      }
      if (shapes_.contains(name)) shape = shapes_.at(name);
      if (shape.size() > SERRATE_MAX_RANK)
        throw std::runtime_error(fmt::format("'{}' is given too many axes", escaped(name)));
      Array values(SERRATE_DTYPE_FLOAT64, static_cast<int32_t>(shape.size()), shape.data());
      if (shape.size() == 2 && (options_.mask.empty() ? contains(name, "mask") : name == options_.mask)) {
        fill_mask(values, random);
        mask_ = values.memory;
        std::ranges::copy(shape, mask_shape_);
      } else {
        fill(values, name, declared.dtype, trial.negative_ids ? -id_bound : 0, id_bound, random);
      }
      inputs_.push_back(cast(values, declared.dtype));
    }
  }

  void fill(Array& values, const std::string& name, int32_t dtype, int least_id, int id_bound, std::mt19937& random) {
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
      } else if (dtype == SERRATE_DTYPE_BOOL || contains(name, "type") || contains(name, "segment")) {
        value = dtype == SERRATE_DTYPE_BOOL ? static_cast<double>(random() % 2) : 0;
      } else {
        const int least = dtype == SERRATE_DTYPE_UINT8 ? 0 : least_id;
        value = least + static_cast<double>(random() % (id_bound - least));
        used_ids_ = true;
      }
    }
  }

  serrate_context* context_;
  const serrate_model* model_;
  const CheckOptions& options_;
  std::map<std::string, std::vector<int64_t>> shapes_;
  std::map<std::string, int64_t> sizes_;  // Those of --shape, by name, so that every input has the same.
  std::vector<Array> inputs_;
  std::vector<double> mask_;
  int64_t mask_shape_[2] = {-1, -1};
  bool used_length_ = false, used_ids_ = false;
};

// How one output differs, over all trials.
class Difference {
 public:
  // Leaves out the `rows` that are 0, and the NaN of a query that sees no key.
  void add(const std::vector<double>& plain, const std::vector<double>& other, const std::vector<double>& rows) {
    has_all_rows_ &= rows.empty();
    for (size_t i = 0; i < plain.size(); ++i) {
      const double a = plain[i], b = other[i];
      if (!rows.empty() && rows[i / (plain.size() / rows.size())] == 0) continue;
      ++(std::isnan(a) ? skipped_ : compared_);
      if (std::isnan(a) || (a == b && std::isinf(a))) continue;
      const double gap = std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
      if (std::abs(a) >= kLeastMaskMagnitude && gap != INFINITY) {
        largest_share_ = std::max(largest_share_, gap / std::abs(a));
        continue;
      }
      largest_ = std::max(largest_, gap);
      if (gap == INFINITY) continue;
      scale_ = std::max(scale_, std::abs(a));
      dot_ += a * b;
      plain_squares_ += a * a;
      other_squares_ += b * b;
    }
  }

  // Prints a line, and returns whether the output passes.
  bool report(const char* name, double tolerance) const {
    const double largest = std::max(largest_, largest_share_ * scale_), limit = tolerance * scale_;
    const double cosine = largest_ > 0 ? dot_ / std::sqrt(plain_squares_ * other_squares_) : 1;
    // The limit says little of small outputs, such as a unit vector's elements. Smaller still, they may be only
    // rounding.
    const bool is_aligned =
        cosine >= 1 - tolerance * tolerance || plain_squares_ < 1e-6 * static_cast<double>(compared_);
    const bool passes = largest <= limit && is_aligned && (compared_ > 0 || skipped_ == 0);
    fmt::print("check {}{}{}: largest difference {:.2e} (limit {:.2e}), cosine {:.6f}: {}\n", escaped(name),
               has_all_rows_ ? "" : " on real tokens",
               skipped_ == 0 ? "" : fmt::format(", less {} values that are NaN in the plain model", skipped_), largest,
               limit, cosine, passes ? "ok" : "FAILED");
    return passes;
  }

 private:
  double largest_ = 0, largest_share_ = 0, scale_ = 1;
  double dot_ = 0, plain_squares_ = 0, other_squares_ = 0;
  int64_t compared_ = 0, skipped_ = 0;
  bool has_all_rows_ = true;
};

double default_tolerance(const serrate_model_options& options, int32_t output_dtype) {
  const auto uses = [&](int32_t dtype) { return options.dtype == dtype || output_dtype == dtype; };
  if (options.int8_linears != 0 || options.fp8_linears != 0 || uses(SERRATE_DTYPE_BFLOAT16)) return 1e-1;
  return uses(SERRATE_DTYPE_FLOAT16) ? 2e-2 : 1e-3;
}

}  // namespace

serrate_model_options without_passes(int32_t passes) {
  serrate_model_options options{};
  options.struct_size = sizeof options;
  options.disabled_passes = passes;
  return options;
}

OwnedModel make_model(serrate_context* context, const serrate_graph* graph, const serrate_model_options& options) {
  serrate_model* model = nullptr;
  check(serrate_model_create(context, graph, &options, &model));
  return {model, serrate_model_destroy};
}

bool check_model(serrate_context* context, const serrate_model* plain, const serrate_model* optimised,
                 const serrate_model_options& made_with, const CheckOptions& options) {
  Checker checker(context, plain, options);
  std::vector<Difference> differences(serrate_model_output_count(plain));
  std::vector<Array> expected, found;
  const auto compare = [&](const Trial& trial) {
    fmt::print("comparing at batch {}{}{}\n", trial.batch,
               checker.used_length() ? fmt::format(", length {}", trial.length) : "",
               trial.negative_ids ? ", with negative ids" : "");
    check(checker.run(optimised, found));
    for (size_t i = 0; i < differences.size(); ++i) {
      differences[i].add(cast(expected[i], SERRATE_DTYPE_FLOAT64).memory, cast(found[i], SERRATE_DTYPE_FLOAT64).memory,
                         made_with.zero_padding != 0 ? checker.real_rows(found[i].tensor) : std::vector<double>());
    }
  };
  const auto compare_if_taken = [&](const Trial& trial) {
    serrate_error* refusal = checker.run_plain(trial, expected);
    const bool is_taken = refusal == nullptr;
    serrate_error_destroy(refusal);
    if (is_taken) compare(trial);
    return is_taken;
  };

  const Trial first{options.batch, options.length > 0 ? options.length : kShortLength};
  check(checker.run_plain(first, expected));
  compare(first);
  if (checker.used_ids()) compare_if_taken({first.batch, first.length, true});
  for (const int64_t length : kLongLengths) {
    if (options.length > 0 || !checker.used_length()) break;
    if (compare_if_taken({std::min<int64_t>(first.batch, 2), length})) break;
  }

  bool passes = true;
  for (int64_t index = 0; index < std::ssize(differences); ++index) {
    serrate_tensor output;
    check(serrate_model_describe_output(plain, index, &output));
    passes &= differences[index].report(
        serrate_model_output_name(plain, index),
        options.tolerance > 0 ? options.tolerance : default_tolerance(made_with, output.dtype));
  }
  return passes;
}

}  // namespace serrate::cli
