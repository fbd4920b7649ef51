// Shares a few lanes among any number of callers, in their order of arrival. It has no thread: a small call that finds
// no lane free joins the batch that waits for one, and that batch's first caller runs it for all.
#pragma once

#include <deque>

#include "core/fork.hpp"
#include "text/lane.hpp"

namespace serrate::text {

class Scheduler {
  struct State;
  struct GiveBack {
    State* state;
    void operator()(Lane* lane) const noexcept;
  };
  using Lease = std::unique_ptr<Lane, GiveBack>;

 public:
  Scheduler(std::shared_ptr<const Context> context, int64_t batch_tokens);
  ~Scheduler();

  int64_t batch_tokens() const { return batch_tokens_; }
  void trim();

  // The batches of one call. While the device runs some, the caller prepares the next.
  class Call {
   public:
    Call(Scheduler& scheduler, const int32_t* cancel) : scheduler_(scheduler), cancel_(cancel) {}

    void start(Batch batch);
    // Returns when every result is written. A call that has only this batch may share a run with others.
    void finish(Batch last);

   private:
    void finish_oldest();

    Scheduler& scheduler_;
    const int32_t* cancel_;
    bool has_started_ = false;
    std::deque<Lease> running_;
  };

 private:
  State& state();
  // Without `waits`, it gives nothing unless a lane is free now.
  Lease take_lane(bool waits);
  void run_with_others(const Batch& batch, const int32_t* cancel);

  std::shared_ptr<const Context> context_;
  int64_t batch_tokens_;
  Mutex mutex_;  // For the pointer. A State has its own.
  std::unique_ptr<State> state_;
};

}  // namespace serrate::text
