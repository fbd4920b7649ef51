#include "graph/executor/workspace.hpp"

#include <malloc.h>

#include <algorithm>

#include "core/require.hpp"
#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/replay.hpp"
#include "runtime/context.hpp"

namespace serrate::graph {
namespace {

constexpr size_t kMostPlans = 1024;
constexpr int kMostGraphs = 128;
constexpr int kMostFailedCaptures = 3;
// A buffer grows by at least half, up to this much, so that slowly rising sizes soon stop allocating.
constexpr int64_t kMostSpareBytes = int64_t{128} << 20;
// Beyond this many workspaces that wait for their streams, a run queues behind another.
constexpr size_t kMostBusy = 8;

}  // namespace

Workspace::Workspace(const std::shared_ptr<const Context>& shared, std::shared_ptr<Allocator> allocator)
    : context_(*shared), allocator_(std::move(allocator)), mailbox_(std::make_shared<Mailbox>()), transfers_(shared) {
  if constexpr (cuda::kBuilt) {
    if (!context_.is_cuda()) return;
    const DeviceScope scope(context_);  // These outlive any green context that the run is in.
    mailbox_ = cuda::allocate_mapped(sizeof(Mailbox));
    new (mailbox_.get()) Mailbox;
    try {
      own_stream_ = create_stream(context_);
      uploaded_ = cuda::create_event();
      last_work_ = cuda::create_event();
    } catch (const std::exception&) {
      close();
      throw;
    }
  }
}

Workspace::~Workspace() { close(); }

void Workspace::close() noexcept {
  if constexpr (cuda::kBuilt) {
    try {
      const DeviceScope scope(context_);
      if (last_work_ != nullptr) cuda::wait_for_event(last_work_);
      plans_.clear();
      transfers_.clear();
      mailbox_ = nullptr;
      for (void* event : {uploaded_, last_work_}) {
        if (event != nullptr) cuda::destroy_event(event);
      }
      destroy_stream(context_, own_stream_);
    } catch (const std::exception&) {  // The device has failed, or the process is exiting.
    }
  }
}

Workspace::Plan& Workspace::plan_for(const Integers& key) {
  if (plans_.size() >= kMostPlans && !plans_.contains(key)) {
    plans_.erase(std::ranges::min_element(plans_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  Plan& plan = plans_[key];
  plan.last_use = ++clock_;
  ++plan.runs;
  return plan;
}

// A capture costs several runs, so sizes that come about equally often must not keep replacing each other.
bool Workspace::makes_room_for_graph(const Plan& plan) {
  if (plan.runs < 2 || plan.failed_captures >= kMostFailedCaptures) return false;
  Plan* rarest = nullptr;
  int graphs = 0;
  for (auto& [key, other] : plans_) {
    if (other.graph == nullptr) continue;
    ++graphs;
    if (rarest == nullptr || other.runs < rarest->runs) rarest = &other;
  }
  if (graphs < kMostGraphs) return true;
  if (plan.runs <= 2 * rarest->runs) return false;
  rarest->graph = nullptr;
  return true;
}

void* Workspace::reserve(int64_t bytes) {
  if (bytes <= buffer_.bytes) return buffer_.memory.get();
  SERRATE_IF_CUDA (context_) cuda::wait_for_event(last_work_);
  for (auto& [key, plan] : plans_) plan.graph = nullptr;
  bytes = greater(bytes, buffer_.bytes + lesser(buffer_.bytes / 2, kMostSpareBytes));
  buffer_ = {};
  allocator_->trim(0);
  // On a stream of its own, since a caller's may be destroyed before the buffer is.
  buffer_ = allocator_->allocate(bytes, own_stream_);
  return buffer_.memory.get();
}

WorkspacePool::WorkspacePool(std::shared_ptr<const Context> context)
    : context_(std::move(context)), allocator_(std::make_shared<Allocator>(context_, serrate_allocator_options{})) {}

std::list<Workspace> WorkspacePool::take(void* stream) {
  std::list<Workspace> taken;
  {
    const std::lock_guard lock(mutex_);
    auto found = idle_.begin();
    if constexpr (cuda::kBuilt) {
      if (context_->is_cuda()) {
        require_supported(!cuda::is_capturing(stream),
                          "stream is capturing a graph; a model's run cannot be captured, and makes its own graphs");
        found = std::ranges::find(idle_, stream, &Workspace::last_stream_);
        if (found == idle_.end()) found = std::ranges::find_if(idle_, cuda::is_event_done, &Workspace::last_work_);
        if (found == idle_.end() && idle_.size() >= kMostBusy) --found;
      }
    }
    if (found != idle_.end()) taken.splice(taken.begin(), idle_, found);
  }
  Workspace& workspace = taken.empty() ? taken.emplace_back(context_, allocator_) : taken.front();
  workspace.last_stream_ = stream;
  // Also for the same handle, which may stand for another stream by now, or on this thread.
  SERRATE_IF_CUDA (*context_) cuda::wait_in_stream(stream, workspace.last_work_);
  return taken;
}

void WorkspacePool::give_back(std::list<Workspace>& taken) noexcept {
  if constexpr (cuda::kBuilt) {
    try {
      if (context_->is_cuda()) cuda::record_event(taken.front().last_work_, taken.front().last_stream_);
    } catch (const std::exception&) {
      return;  // The workspace ends with its lease. A failed device shows in the next call on it.
    }
  }
  const std::lock_guard lock(mutex_);
  idle_.splice(idle_.begin(), taken);
}

void WorkspacePool::trim() {
  std::list<Workspace> freed;
  {
    const std::lock_guard lock(mutex_);
    freed.swap(idle_);
  }
  freed.clear();
  allocator_->trim(0);
  // free() keeps blocks of up to 32 MiB for the process.
  if (!context_->is_cuda()) malloc_trim(0);
}

WorkspacePool::Lease::Lease(WorkspacePool& pool, void* stream) : pool_(pool), taken_(pool.take(stream)) {}

WorkspacePool::Lease::~Lease() { pool_.give_back(taken_); }

}  // namespace serrate::graph
