#include <CLI/CLI.hpp>
#include <cstdio>

#include "commands.hpp"
#include "escaped.hpp"

namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

int run(int argc, char** argv) {
  CLI::App app("Kernels for batches of unequal length.", "serrate");
  app.set_version_flag("--version", serrate::cli::version_line());
  app.require_subcommand(0, 1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return serrate::cli::escaped(error.what()) + "\nRun with --help for more information.\n";
  });
  serrate::cli::add_info_command(app);
  serrate::cli::add_embed_command(app);
  serrate::cli::add_optimize_command(app);
  serrate::cli::add_tune_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kBadUsage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to standard output");
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "serrate: %s\n", error.what());
    return kFailure;
  }
}
