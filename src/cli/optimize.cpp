// serrate optimize: shows what the passes make of an ONNX model, and can check the result.
#include <fmt/core.h>

#include <cstring>
#include <filesystem>

#include "escaped.hpp"
#include "model_check.hpp"

namespace serrate::cli {
namespace {

const std::map<std::string, int32_t> kPasses = {{"all", SERRATE_PASS_ALL},
                                                {"normalize", SERRATE_PASS_NORMALIZE},
                                                {"norm_fuse", SERRATE_PASS_NORM_FUSE},
                                                {"activation_fuse", SERRATE_PASS_ACTIVATION_FUSE},
                                                {"linear_fuse", SERRATE_PASS_LINEAR_FUSE},
                                                {"attention_fuse", SERRATE_PASS_ATTENTION_FUSE},
                                                {"embedding_norm_fuse", SERRATE_PASS_EMBEDDING_NORM_FUSE},
                                                {"residual_norm_fuse", SERRATE_PASS_RESIDUAL_NORM_FUSE},
                                                {"remove_padding", SERRATE_PASS_REMOVE_PADDING}};

struct Options {
  std::string path, graphviz, dump_directory, dtype;
  std::string device = "cpu";
  std::vector<std::string> disabled;
  bool int8 = false;
  bool fp8 = false;
  bool zero_padding = false;
  bool print = false;
  bool check = false;
  CheckOptions checks;
};

void write_text(const std::string& path, const char* text) {
  FILE* file = std::fopen(path.c_str(), "w");
  const bool written = file != nullptr && std::fputs(text, file) >= 0;
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", escaped(path), std::strerror(errno)));
  }
}

void print_operators(const serrate_model* model) {
  std::string line;
  for (int64_t index = 0; *serrate_model_operator_name(model, index) != 0; ++index) {
    const char* name = serrate_model_operator_name(model, index);
    line += fmt::format("{} {} {}", index == 0 ? "" : ",", serrate_model_operator_count(model, name), name);
  }
  fmt::print("operators:{}\n", line.empty() ? " none" : line);
}

void optimize(const Options& options) {
  if (std::error_code absent; std::filesystem::equivalent(options.path, options.graphviz, absent)) {
    throw CLI::ValidationError("--graphviz", escaped(options.graphviz) + " is the model itself");
  }
  serrate_model_options chosen = without_passes(0);
  chosen.int8_linears = options.int8 ? 1 : 0;
  chosen.fp8_linears = options.fp8 ? 1 : 0;
  chosen.zero_padding = options.zero_padding ? 1 : 0;
  if (!options.dtype.empty()) chosen.dtype = kComputeTypes.at(options.dtype);
  for (const std::string& pass : options.disabled) chosen.disabled_passes |= kPasses.at(pass);
  const OwnedContext context = open_device(options.device);
  serrate_graph* loaded = nullptr;
  check(serrate_graph_load(options.path.c_str(), &loaded));
  const OwnedGraph graph(loaded, serrate_graph_destroy);
  const OwnedModel model = make_model(context.get(), loaded, chosen);

  if (options.print) fmt::print("{}\n", serrate_model_text(model.get(), SERRATE_TEXT_DUMP));
  fmt::print("{}", serrate_model_text(model.get(), SERRATE_TEXT_REPORT));
  print_operators(model.get());
  if (!options.dump_directory.empty()) check(serrate_model_write_dumps(model.get(), options.dump_directory.c_str()));
  if (!options.graphviz.empty()) write_text(options.graphviz, serrate_model_text(model.get(), SERRATE_TEXT_GRAPHVIZ));
  if (!options.check) return;
  const OwnedModel plain = make_model(context.get(), loaded, without_passes(SERRATE_PASS_ALL));
  if (!check_model(context.get(), plain.get(), model.get(), chosen, options.checks)) {
    throw std::runtime_error("the optimised model's results differ from the plain one's");
  }
}

}  // namespace

void add_optimize_command(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("optimize", "Show what is fused in an ONNX model, and what is not and why");
  command->add_option("model", options->path, "An ONNX file; it is not changed")->required();
  command->add_option("--device", options->device, "cpu, cuda or cuda:N")->capture_default_str();
  command->add_option("--dtype", options->dtype, "The type to compute in")->check(CLI::IsMember(kComputeTypes));
  command->add_flag("--int8", options->int8, "Quantise the products with weights; --check shows the cost");
  command->add_flag("--fp8", options->fp8, "The same, to FP8");
  command->add_flag("--zero-padding", options->zero_padding, "No padded position of an output is read");
  command->add_option("--disable", options->disabled, "Passes to leave out")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(kPasses));
  command->add_flag("--print", options->print, "Print the optimised program");
  command->add_option("--graphviz", options->graphviz, "Write the optimised program to this file, for dot");
  command->add_option("--dump", options->dump_directory, "Write the program to this folder, before and after");
  CLI::Option* checking =
      command->add_flag("--check", options->check, "Compare with the plain model's results on random inputs");
  CheckOptions& checks = options->checks;
  const CLI::Range sizes(1, 1 << 20);
  for (CLI::Option* option : {
           command->add_option("--batch", checks.batch, "A first size that varies")
               ->capture_default_str()
               ->check(sizes),
           command->add_option("--length", checks.length, "Any other that does; by default 24, and then up to 1024")
               ->check(sizes),
           command
               ->add_option("--shape", checks.shapes, "One input's shape, as NAME=2x12x64; the others' sizes follow it")
               ->allow_extra_args(false),
           command->add_option("--mask", checks.mask, "The padding mask, if its name does not say so"),
           command->add_option("--tolerance", checks.tolerance, "A share of the largest magnitude, or of 1 if greater")
               ->check(CLI::PositiveNumber),
           command->add_option("--seed", checks.seed, "Of the inputs"),
       }) {
    option->needs(checking);
  }
  command->callback([options] { optimize(*options); });
}

}  // namespace serrate::cli
