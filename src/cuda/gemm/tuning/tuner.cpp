// Candidates are timed in three ever more careful rounds: one call, a short graph, then a final among the best few.
// The final interleaves its rounds, because the clock drifts as the card warms up.
#include "cuda/gemm/tuning/tuner.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "core/require.hpp"
#include "cuda/gemm/cublaslt/algorithm_search.hpp"
#include "cuda/gemm/layout.hpp"
#include "cuda/gemm/tuning/entry.hpp"
#include "cuda/gemm/tuning/trial.hpp"

namespace serrate::cuda {
namespace {

constexpr int kCublasLtPicks = 16;
constexpr size_t kFinalists = 5;
constexpr int kFinalRounds = 7;
constexpr double kQuickMicroseconds = 100;
constexpr double kFinalMicroseconds = 500;
// What a single call may lose to its launch.
constexpr double kLaunchMicroseconds = 60;
// The untuned kernel adapts to each row count, so a fixed choice must beat it by more than noise.
constexpr double kLeastGain = 1.015;

struct Timed {
  Choice choice;
  double microseconds = 0;
};

std::vector<Choice> own_kernels(const LinearProblem& problem) {
  std::vector<Choice> choices = {{Kernel::kFewRows}, {Kernel::kMma}, {Kernel::kPingPong}};
  for (WgmmaTiling tiling : kWgmmaTiles) {
    for (tiling.cluster = 1; tiling.cluster <= (problem.rows > tiling.rows ? 2 : 1); ++tiling.cluster) {
      for (tiling.lead = 0; tiling.lead <= (tiling.rows > 64 ? kMaxLead : 0); ++tiling.lead) {
        choices.push_back({Kernel::kWgmma, tiling});
      }
    }
  }
  return choices;
}

class Tuner {
 public:
  Tuner(const Context& context, const LinearProblem& shape, double budget_seconds)
      : context_(context), trial_(context, shape), budget_(budget_seconds) {}

  serrate_tune_result run(int64_t cublaslt_version) {
    screen({Kernel::kDefault});
    const bool has_cublaslt = screen({Kernel::kCublasLtFirst}).has_value();
    const size_t baselines = timed_.size();
    start_ = std::chrono::steady_clock::now();  // Only now, since the first calls load their libraries.
    for (const Choice& choice : own_kernels(trial_.problem())) {
      if (has_time()) screen(choice);
    }
    if (has_cublaslt) search_cublaslt();

    serrate_tune_result result{};
    result.candidates = static_cast<int64_t>(timed_.size());
    hold_final(baselines);
    result.untuned_microseconds = timed_[0].microseconds;
    result.cublaslt_microseconds = has_cublaslt ? timed_[1].microseconds : 0;
    const Timed best = winner();
    result.tuned_microseconds = best.microseconds;
    TuningFields choice = write_choice(best.choice);
    std::snprintf(result.choice, sizeof result.choice, "%s", choice.text().c_str());
    choice.add("microseconds", fmt::format("{:.2f}", best.microseconds));
    context_.tuning->insert({tuning_key(context_, trial_.problem(), cublaslt_version), choice});
    return result;
  }

 private:
  bool has_time() const { return std::chrono::steady_clock::now() - start_ < budget_; }

  // Returns how many times slower than the best so far the choice is, or nothing if it cannot run.
  std::optional<double> screen(const Choice& choice) {
    std::optional<double> microseconds = trial_.time_once(choice);
    if (!microseconds) return {};
    if (*microseconds < 1.5 * best_ + kLaunchMicroseconds) {
      microseconds = trial_.record(choice, kQuickMicroseconds, *microseconds)();
    }
    timed_.push_back({choice, *microseconds});
    best_ = lesser(best_, *microseconds);
    return *microseconds / best_;
  }

  void search_cublaslt() {
    const LinearProblem problem = after_packing(trial_.problem(), trial_.plan());
    CublasLtProduct product(context_, problem);
    for (const Algorithm& algorithm : product.picks(kCublasLtPicks)) {
      if (has_time()) screen({Kernel::kCublasLt, {}, algorithm});
    }
    // Splitting the depth helps only where the output's tiles leave multiprocessors idle.
    AlgorithmSearch search(product,
                           problem.depth >= 256 && problem.rows * problem.columns < context_.processors() * 32768);
    while (has_time()) {
      const std::optional<Algorithm> algorithm = search.next();
      if (!algorithm) break;
      if (!product.accepts(*algorithm)) continue;
      if (const std::optional<double> slowdown = screen({Kernel::kCublasLt, {}, *algorithm})) search.report(*slowdown);
    }
  }

  // Keeps the baselines and the best few others, and times them again.
  void hold_final(size_t baselines) {
    std::ranges::sort(timed_.begin() + static_cast<ptrdiff_t>(baselines), timed_.end(), {}, &Timed::microseconds);
    timed_.resize(lesser(timed_.size(), baselines + kFinalists));
    std::vector<std::function<double()>> replays;
    for (const Timed& timed : timed_)
      replays.push_back(trial_.record(timed.choice, kFinalMicroseconds, timed.microseconds));
    std::vector<std::array<double, kFinalRounds>> rounds(timed_.size());
    for (int round = 0; round < kFinalRounds; ++round) {
      for (size_t place = 0; place < timed_.size(); ++place) {
        // The power limit slows the card in a rhythm, which a fixed order could fall in with.
        const size_t i =
            round % 2 == 0 ? (place + round) % timed_.size() : (timed_.size() - place + round) % timed_.size();
        rounds[i][round] = replays[i]();
      }
    }
    for (size_t i = 0; i < timed_.size(); ++i) {
      std::ranges::sort(rounds[i]);
      timed_[i].microseconds = rounds[i][kFinalRounds / 2];
    }
  }

  Timed winner() {
    const Timed untuned = timed_[0];
    std::ranges::sort(timed_, {}, &Timed::microseconds);
    for (const Timed& timed : timed_) {
      if (timed.microseconds * kLeastGain < untuned.microseconds && trial_.is_right(timed.choice)) return timed;
    }
    return untuned;
  }

  const Context& context_;
  Trial trial_;
  std::chrono::duration<double> budget_;
  std::chrono::steady_clock::time_point start_;
  std::vector<Timed> timed_;  // The untuned kernel, cuBLASLt's first pick if it has one, then the rest.
  double best_ = 1e30;
};

}  // namespace

serrate_tune_result tune_linear(const Context& context, const LinearProblem& shape, double budget_seconds) {
  const auto version = static_cast<int64_t>(open_cublaslt(context).version());
  return Tuner(context, with_dense_strides(shape), budget_seconds).run(version);
}

}  // namespace serrate::cuda
