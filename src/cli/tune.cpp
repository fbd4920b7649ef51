// serrate tune: finds the fastest GPU kernel for each of some products, and saves the choices.
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <set>
#include <tuple>

#include "commands.hpp"
#include "escaped.hpp"
#include "shape_table.hpp"

namespace serrate::cli {
namespace {

const std::map<std::string, int32_t> kTypes = {{"int8", SERRATE_DTYPE_INT8},
                                               {"int32", SERRATE_DTYPE_INT32},
                                               {"float32", SERRATE_DTYPE_FLOAT32},
                                               {"float16", SERRATE_DTYPE_FLOAT16},
                                               {"bfloat16", SERRATE_DTYPE_BFLOAT16},
                                               {"none", SERRATE_DTYPE_NONE},
                                               {"float8_e4m3", SERRATE_DTYPE_FLOAT8_E4M3}};
const std::map<std::string, int32_t> kActivations = {{"none", SERRATE_ACTIVATION_NONE},
                                                     {"relu", SERRATE_ACTIVATION_RELU},
                                                     {"silu", SERRATE_ACTIVATION_SILU},
                                                     {"gelu", SERRATE_ACTIVATION_GELU},
                                                     {"gelu_tanh", SERRATE_ACTIVATION_GELU_TANH}};

struct Options {
  std::vector<std::string> shapes;
  std::vector<std::string> tables;
  std::vector<int64_t> m;
  int64_t k = 0;
  int64_t n = 0;
  std::string type = "int8";
  std::string out_type = "none";
  std::string bias = "none";
  std::string activation = "none";
  std::string layout = "out_in";
  std::string file = "serrate-tuning.txt";
  double budget = 1;
  int32_t device = 0;
  bool allow_tf32 = false;
  bool portable = false;
  bool list = false;
};

// `path` may be a pipe.
std::string read_text(const std::string& path) {
  const std::unique_ptr<FILE, decltype(&std::fclose)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rb"),
                                                             std::fclose);
  FILE* file = path == "-" ? stdin : opened.get();
  const auto unreadable = [&] {
    const char* reason = std::strerror(errno);
    return std::runtime_error(fmt::format("cannot read {}: {}", escaped(path), reason));
  };
  struct stat before {
  }, after{};
  if (file == nullptr || fstat(fileno(file), &before) != 0) throw unreadable();
  std::string text;
  char chunk[4096];
  while (const size_t size = std::fread(chunk, 1, sizeof chunk, file)) text.append(chunk, size);
  if (std::ferror(file) != 0 || fstat(fileno(file), &after) != 0) throw unreadable();
  const auto version = [](const struct stat& of) {
    return std::tuple(of.st_size, of.st_mtim.tv_sec, of.st_mtim.tv_nsec);
  };
  if (S_ISREG(before.st_mode) && (version(after) != version(before) || ftello(file) < after.st_size)) {
    throw std::runtime_error(fmt::format("{} changed while it was read", escaped(path)));
  }
  return text;
}

// Each once, in the order given.
std::vector<Shape> shapes_of(const Options& options) {
  std::vector<Shape> shapes;
  std::set<Shape> seen;
  const auto add = [&](const Shape& shape) {
    if (seen.insert(shape).second) shapes.push_back(shape);
  };
  for (const std::string& text : options.shapes) add(read_shape(text));
  for (const int64_t m : options.m) add({m, options.k, options.n});
  for (const std::string& path : options.tables) std::ranges::for_each(read_shape_table(read_text(path), path), add);
  if (shapes.empty()) throw CLI::RequiredError("A shape, as --shape MxKxN, as -m, -k and -n, or in --csv FILE,");
  return shapes;
}

std::string name_of(const Shape& shape) { return fmt::format("{}x{}x{}", shape.m, shape.k, shape.n); }

serrate_tune_result tune_shape(serrate_context* context, const Options& options, const Shape& shape) {
  const serrate_tune_args args{sizeof args,
                               shape.m,
                               shape.k,
                               shape.n,
                               kTypes.at(options.type),
                               kTypes.at(options.out_type),
                               kTypes.at(options.bias),
                               kActivations.at(options.activation),
                               options.layout == "out_in" ? SERRATE_WEIGHTS_OUT_IN : SERRATE_WEIGHTS_IN_OUT,
                               options.allow_tf32 ? 1 : 0,
                               options.budget};
  serrate_tune_result result{};
  result.struct_size = sizeof result;
  check(serrate_tune(context, &args, &result));
  return result;
}

std::string gain_text(double before, double after) {
  return before == 0 ? "-" : fmt::format("{:.1f} ({:.2f}x)", before, before / after);
}

using Clock = std::chrono::steady_clock;

// Returns when the next save is due: soon, so that an interruption loses little. A save rewrites the whole file, so as
// that grows they come further apart, and take a tenth of the time at most.
Clock::time_point save(serrate_context* context, const std::string& path) {
  const Clock::time_point start = Clock::now();
  check(serrate_tuning_save(context, path.c_str()));
  const Clock::time_point end = Clock::now();
  return end + 9 * (end - start);
}

void tune(const Options& options) {
  const std::vector<Shape> shapes = shapes_of(options);
  if (options.list) {
    for (const Shape& shape : shapes) fmt::print("{}\n", name_of(shape));
    return;
  }
  const OwnedContext owned = open_context(SERRATE_DEVICE_CUDA, options.device, options.portable);
  serrate_context* context = owned.get();
  // A file that cannot be written should fail before the search, not after it.
  Clock::time_point next_save = save(context, options.file);
  check(serrate_tuning_load(context, options.file.c_str()));
  serrate_device_info device{};
  device.struct_size = sizeof device;
  check(serrate_context_describe(context, &device));

  fmt::print("Tuning {} on {}. Times are microseconds, with the gain over each.\n", options.type, device.name);
  fmt::print("{:<9}{:<20}{:>8}{:>17}{:>17}{:>7}  choice\n", "", "m x k x n", "tuned", "untuned", "cuBLASLt's first",
             "tried");
  size_t failures = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    fmt::print("{:<9}{:<20}", fmt::format("[{}/{}]", i + 1, shapes.size()), name_of(shapes[i]));
    std::fflush(stdout);
    serrate_tune_result result{};
    try {
      result = tune_shape(context, options, shapes[i]);
    } catch (const std::runtime_error& error) {
      fmt::print("failed: {}\n", error.what());
      ++failures;
      continue;
    }
    fmt::print("{:>8.1f}{:>17}{:>17}{:>7}  {}\n", result.tuned_microseconds,
               gain_text(result.untuned_microseconds, result.tuned_microseconds),
               gain_text(result.cublaslt_microseconds, result.tuned_microseconds), result.candidates, result.choice);
    if (Clock::now() >= next_save) next_save = save(context, options.file);
  }
  if (failures < shapes.size()) {
    save(context, options.file);
    fmt::print("Saved in {0}. Programs use it if SERRATE_TUNING_FILE={0} is set.\n", escaped(options.file));
  }
  if (failures > 0) throw std::runtime_error(fmt::format("{} of {} shapes were not tuned", failures, shapes.size()));
}

}  // namespace

void add_tune_command(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App& command =
      *app.add_subcommand("tune", "Find the fastest GPU kernel for dense products, and save the choices");
  const auto one_of = [](std::vector<std::string> names) { return CLI::IsMember(std::move(names), CLI::ignore_case); };
  command.add_option("--shape,shape", options->shapes, "Products of [M, K] by [K, N], each as MxKxN")
      ->type_name("MxKxN");
  CLI::Option* m = command.add_option("-m", options->m, "Row counts, such as 1,32,512")->delimiter(',');
  CLI::Option* k = command.add_option("-k", options->k, "Input features, with -m");
  CLI::Option* n = command.add_option("-n", options->n, "Output features, with -m");
  for (CLI::Option* size : {m, k, n}) size->check(CLI::Range(int64_t{1}, INT64_MAX).description(""));
  m->needs(k, n);
  k->needs(m);
  n->needs(m);
  command.add_option("--csv", options->tables, "A file with the columns m, k and n; - is standard input")
      ->type_name("FILE")
      ->allow_extra_args(false);
  command.add_option("--type", options->type, "The operands' type")
      ->transform(one_of({"int8", "float8_e4m3", "bfloat16", "float16", "float32"}))
      ->capture_default_str();
  command.add_option("--out-type", options->out_type, "With 8 bits, a float type here tunes the quantised linear")
      ->transform(one_of({"int32", "bfloat16", "float16", "float32"}));
  command.add_option("--bias", options->bias, "The bias's type")
      ->transform(one_of({"none", "bfloat16", "float16", "float32"}))
      ->capture_default_str();
  command.add_option("--activation", options->activation)
      ->transform(one_of({"none", "relu", "silu", "gelu", "gelu_tanh"}))
      ->capture_default_str();
  command.add_option("--layout", options->layout, "How the weight lies in memory")
      ->transform(one_of({"out_in", "in_out"}))
      ->capture_default_str();
  command.add_flag("--allow-tf32", options->allow_tf32, "Tune float32 products that may round to TF32");
  command.add_option("--budget", options->budget, "Seconds of search for each shape")
      ->check(CLI::Range(0.001, 86400.0).description(""))
      ->capture_default_str();
  command.add_option("--file", options->file, "The tuning file to add to")
      ->envname("SERRATE_TUNING_FILE")
      ->type_name("FILE")
      ->capture_default_str();
  command.add_option("--device", options->device, "The CUDA device's number")->capture_default_str();
  command.add_flag("--portable", options->portable, "Tune for contexts that force the portable kernels");
  command.add_flag("--list", options->list, "Print the shapes as they were read, and stop; needs no GPU");
  command.callback([options] { tune(*options); });
}

}  // namespace serrate::cli
