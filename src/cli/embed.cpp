// serrate embed: writes a vector for each line of a text.
#include <atomic>
#include <filesystem>
#include <future>
#include <optional>

#include "commands.hpp"
#include "escaped.hpp"
#include "line_reader.hpp"
#include "npy_file.hpp"
#include "progress.hpp"

namespace serrate::cli {
namespace {

constexpr int kWorkers = 3;
// A GPU's block is many batches. The CPU's is small enough for the bar to move.
constexpr int64_t kMostBlockValues = 8 << 20, kMostBlockLines = 32768, kLinesForAThread = 256;

struct Options {
  std::string model, input, output, device, dtype;
  std::optional<std::string> prompt, prompt_name;
  int64_t dimensions = 0;
  bool refuse_long_lines = false;
  bool force = false;
};

using OwnedTextModel = std::unique_ptr<serrate_text_model, decltype(&serrate_text_model_destroy)>;

serrate_tensor bytes_of(const std::string& text) {
  const int64_t size = std::ssize(text);
  return serrate_dense_tensor(text.data(), SERRATE_DTYPE_UINT8, 1, &size);
}

// The library calls a line texts[NUMBER].
std::string in_terms_of_lines(const std::string& message, const std::string& file) {
  constexpr std::string_view kStart = "serrate_text_model_embed: texts[";
  if (!message.starts_with(kStart)) return message;
  const size_t end = message.find(']');
  return fmt::format("line {} of {}{}{}", message.substr(kStart.size(), end - kStart.size()), file,
                     message.substr(end + 1),
                     message.find("not UTF-8") == std::string::npos ? "" : "; save the file as UTF-8");
}

// Each worker reads a block, embeds it, and writes it at its place, so each step overlaps the other workers' steps.
class Job {
 public:
  Job(const Options& options, LineReader& input, const NpyFile& output)
      : context_(options.device.empty() ? open_context(SERRATE_DEVICE_DEFAULT, 0) : open_device(options.device)),
        input_(input),
        output_(output) {
    serrate_text_model_options chosen{};
    chosen.struct_size = sizeof chosen;
    if (!options.dtype.empty()) chosen.dtype = kComputeTypes.at(options.dtype);
    serrate_text_model* loaded = nullptr;
    check(serrate_text_model_load(context_.get(), options.model.c_str(), &chosen, &loaded));
    model_.reset(loaded);
    serrate_text_model_info info{};
    info.struct_size = sizeof info;
    check(serrate_text_model_describe(loaded, &info));
    if (info.dimensions == 0) throw std::runtime_error(escaped(options.model) + " gives scores, and no vectors");
    width_ = options.dimensions != 0 ? options.dimensions : info.dimensions;

    args_.struct_size = sizeof args_;
    if (options.prompt) args_.prompt = bytes_of(*options.prompt);
    if (options.prompt_name) args_.prompt_name = bytes_of(*options.prompt_name);
    args_.dimensions = options.dimensions;
    args_.refuse_long_texts = options.refuse_long_lines ? 1 : 0;
    embed({.texts = {}, .offsets = {0}}, nullptr);  // Checks the options before any line is read.

    serrate_device_info device{};
    device.struct_size = sizeof device;
    check(serrate_context_describe(context_.get(), &device));
    is_on_gpu_ = device.device_type == SERRATE_DEVICE_CUDA;
    block_lines_ = std::clamp<int64_t>(kMostBlockValues / width_, 1,
                                       is_on_gpu_ ? kMostBlockLines : kLinesForAThread * device.processors);
  }

  int64_t width() const { return width_; }

  void run() {
    Progress progress(input_.size());
    std::vector<std::future<void>> workers(kWorkers);
    for (auto& worker : workers) worker = std::async(std::launch::async, [&] { work(progress); });
    for (auto& worker : workers) worker.get();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work(Progress& progress) {
    Lines lines;
    std::vector<float> vectors;
    try {
      while (read(lines)) {
        vectors.resize(lines.count() * width_);
        {
          // One call fills the CPU. A GPU would idle while a lone call tokenizes its first batch.
          const auto turn = is_on_gpu_ ? std::unique_lock<std::mutex>() : std::unique_lock(embedding_);
          if (lines.first > failed_block_) return;
          embed(lines, vectors.data());
        }
        output_.write(lines.first * width_, vectors);
        progress.add(lines.count(), lines.bytes_in_file);
      }
    } catch (const std::exception&) {
      keep_failure(lines);
    }
  }

  bool read(Lines& lines) {
    const std::lock_guard lock(reading_);
    if (failed_block_ != INT64_MAX) return false;
    try {
      input_.read(block_lines_, lines);
    } catch (const std::exception&) {
      keep_failure(lines);  // Under the lock, since the next worker must not read on.
      return false;
    }
    return lines.count() > 0;
  }

  void embed(const Lines& lines, float* vectors) const {
    const int64_t entries = std::ssize(lines.offsets), shape[] = {lines.count(), width_};
    serrate_text_model_args args = args_;
    args.texts = bytes_of(lines.texts);
    args.text_offsets = serrate_dense_tensor(lines.offsets.data(), SERRATE_DTYPE_INT64, 1, &entries);
    args.out = serrate_dense_tensor(vectors, SERRATE_DTYPE_FLOAT32, 2, shape);
    args.first_index = lines.first + 1;
    try {
      check(serrate_text_model_embed(model_.get(), &args, nullptr));
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(in_terms_of_lines(error.what(), input_.name()));
    }
  }

  // The earliest block's is reported, whichever worker fails first.
  void keep_failure(const Lines& lines) {
    const std::lock_guard lock(failing_);
    if (lines.first > failed_block_) return;
    failed_block_ = lines.first;
    failure_ = std::current_exception();
  }

  OwnedContext context_;
  OwnedTextModel model_{nullptr, serrate_text_model_destroy};
  LineReader& input_;
  const NpyFile& output_;
  serrate_text_model_args args_{};
  int64_t width_ = 0, block_lines_ = 0;
  bool is_on_gpu_ = false;
  std::mutex reading_, embedding_, failing_;
  std::atomic<int64_t> failed_block_ = INT64_MAX;  // By its first line.
  std::exception_ptr failure_;
};

void embed_file(const Options& options) {
  if (options.output == "-") throw CLI::ValidationError("--output", "must be a file, since the header is written last");
  if (options.output.empty() && options.input == "-") {
    throw CLI::ValidationError("--output", "is needed when the lines come from standard input");
  }
  const std::string path =
      options.output.empty() ? std::filesystem::path(options.input).replace_extension("npy").string() : options.output;
  LineReader input(options.input);
  if (input.is_same_file(path)) throw CLI::ValidationError("--output", path + " is the input itself");
  NpyFile output(path, options.force);
  Job job(options, input, output);
  job.run();
  output.finish(input.lines_read(), job.width());
  fmt::print("wrote {}: float32 [{}, {}]\n", escaped(path), input.lines_read(), job.width());
}

}  // namespace

void add_embed_command(CLI::App& app) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand("embed", "Write a vector for each line of a text, as a NumPy file");
  command->add_option("model", options->model, "A Hugging Face or sentence-transformers folder")->required();
  command->add_option("file", options->input, "UTF-8 text, or - for standard input")->required();
  command->add_option("-o,--output", options->output, "By default, the text's name with the extension .npy");
  command->add_flag("--force", options->force, "Replace the output if it exists");
  command->add_option("--device", options->device, "cpu, cuda or cuda:N; by default, a GPU if there is one");
  command->add_option("--dtype", options->dtype, "The type to compute in")->check(CLI::IsMember(kComputeTypes));
  // CLI11 would take an empty text for an absent one.
  CLI::Option* prompt = command->add_option_function<std::string>(
      "--prompt", [options](const std::string& text) { options->prompt = text; }, "Text to put before each line");
  command
      ->add_option_function<std::string>(
          "--prompt-name", [options](const std::string& name) { options->prompt_name = name; },
          "One of the folder's prompts")
      ->excludes(prompt);
  command->add_option("--dimensions", options->dimensions, "Keep only so many of each vector's first values")
      ->check(CLI::Range(1, INT32_MAX));
  command->add_flag("--refuse-long-lines", options->refuse_long_lines,
                    "Fail on a line of more tokens than the model takes, rather than cut it");
  command->callback([options] { embed_file(*options); });
}

}  // namespace serrate::cli
