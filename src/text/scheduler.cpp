#include "text/scheduler.hpp"

#include <atomic>
#include <bit>
#include <list>
#include <tuple>

namespace serrate::text {
namespace {

// One has the device, one is queued behind it, and the host empties or fills the third.
constexpr int kLanes = 3;

void run_on(Lane& lane, Batch batch, const int32_t* cancel) {
  lane.start(std::move(batch), cancel);
  lane.finish();
}

}  // namespace

// A thread that waits for a lane.
struct Turn {
  Lane* lane = nullptr;
  std::atomic<int32_t> is_served = 0;
};

// The texts of the callers that wait together.
struct Gathering {
  enum Outcome : int32_t { kWaiting, kDone, kFailed };

  explicit Gathering(const Network* network) : batch{network} {}

  Batch batch;
  std::atomic<int32_t> outcome = kWaiting;
};

struct Scheduler::State {
  int64_t generation = process_generation();
  Mutex mutex;
  std::list<Lane> lanes;
  std::vector<Lane*> idle;  // The most recently used comes last.
  std::deque<std::shared_ptr<Turn>> turns;
  std::map<const Network*, std::shared_ptr<Gathering>> open;
};

Scheduler::Scheduler(std::shared_ptr<const Context> context, int64_t batch_tokens)
    : context_(std::move(context)), batch_tokens_(batch_tokens) {}

Scheduler::~Scheduler() = default;

// A forked child has lost the threads that held or awaited the lanes, and starts afresh.
Scheduler::State& Scheduler::state() {
  const std::lock_guard lock(mutex_);
  if (state_ == nullptr || state_->generation != process_generation()) {
    auto fresh = std::make_unique<State>();
    for (int i = 0; i < kLanes; ++i) fresh->idle.push_back(&fresh->lanes.emplace_back(context_));
    std::ignore = state_.release();  // Those threads may have left its lanes half changed.
    state_ = std::move(fresh);
  }
  return *state_;
}

Scheduler::Lease Scheduler::take_lane(bool waits) {
  State& shared = state();
  std::shared_ptr<Turn> turn;
  {
    const std::lock_guard lock(shared.mutex);
    if (!shared.idle.empty()) {
      Lease lease(shared.idle.back(), {&shared});
      shared.idle.pop_back();
      return lease;
    }
    if (!waits) return {nullptr, {&shared}};
    turn = shared.turns.emplace_back(std::make_shared<Turn>());
  }
  turn->is_served.wait(0);
  return {turn->lane, {&shared}};
}

void Scheduler::GiveBack::operator()(Lane* lane) const noexcept {
  lane->abandon();
  std::shared_ptr<Turn> next;
  {
    const std::lock_guard lock(state->mutex);
    if (state->turns.empty()) return state->idle.push_back(lane);  // It has room for them all.
    next = std::move(state->turns.front());
    state->turns.pop_front();
  }
  next->lane = lane;
  next->is_served = 1;
  next->is_served.notify_one();
}

void Scheduler::trim() {
  std::vector<Lease> idle;
  while (Lease lane = take_lane(false)) idle.emplace_back(std::move(lane))->trim();
}

void Scheduler::run_with_others(const Batch& batch, const int32_t* cancel) {
  if (const Lease lane = take_lane(false)) return run_on(*lane, batch, cancel);
  State& shared = state();
  std::shared_ptr<Gathering> joined;
  bool is_first = false;
  {
    const std::lock_guard lock(shared.mutex);
    std::shared_ptr<Gathering>& open = shared.open[batch.network];
    is_first = open == nullptr ||
               !open->batch.has_room(std::ssize(batch.sequences), batch.tokens, batch.longest, batch_tokens_);
    joined = is_first ? std::make_shared<Gathering>(batch.network) : open;
    // So that the batch gets all of these sequences or none.
    std::vector<Sequence>& sequences = joined->batch.sequences;
    sequences.reserve(std::bit_ceil(sequences.size() + batch.sequences.size()));
    for (const Sequence& sequence : batch.sequences) joined->batch.add(sequence);
    open = joined;
  }
  if (is_first) {
    const auto close = [&] {
      const std::lock_guard lock(shared.mutex);
      if (auto& open = shared.open.at(batch.network); open == joined) open = nullptr;
    };
    try {
      const Lease lane = take_lane(true);
      close();
      run_on(*lane, std::move(joined->batch), nullptr);
      joined->outcome = Gathering::kDone;
    } catch (const std::exception&) {
      close();
      joined->outcome = Gathering::kFailed;
    }
    joined->outcome.notify_all();
  }
  joined->outcome.wait(Gathering::kWaiting);
  // Each caller then finds out whether its own texts were at fault.
  if (joined->outcome == Gathering::kFailed) run_on(*take_lane(true), batch, cancel);
}

void Scheduler::Call::start(Batch batch) {
  has_started_ = true;
  // A caller never waits for a lane while it holds one.
  Lease lane = scheduler_.take_lane(running_.empty());
  while (lane == nullptr) {
    finish_oldest();
    lane = scheduler_.take_lane(running_.empty());
  }
  running_.emplace_back(std::move(lane))->start(std::move(batch), cancel_);
  if (!scheduler_.context_->is_cuda()) finish_oldest();
}

void Scheduler::Call::finish_oldest() {
  running_.front()->finish();
  running_.pop_front();
}

void Scheduler::Call::finish(Batch last) {
  if (!last.sequences.empty()) has_started_ ? start(std::move(last)) : scheduler_.run_with_others(last, cancel_);
  while (!running_.empty()) finish_oldest();
}

}  // namespace serrate::text
