// What a run needs to itself, kept from one run to the next.
#pragma once

#include <map>

#include "core/fork.hpp"
#include "graph/ir/dim.hpp"
#include "runtime/allocator.hpp"
#include "runtime/transfers.hpp"

namespace serrate::graph {

class Workspace {
 public:
  // What is remembered about one set of sizes.
  struct Plan {
    int64_t bytes = -1;  // Until it was measured.
    int64_t runs = 0;
    int failed_captures = 0;
    std::shared_ptr<void> graph;
    int64_t last_use = 0;
  };
  // Kernels write this, and the host reads it once they have ended.
  struct Mailbox {
    Fault fault;
    int32_t count = 0;
  };

  Workspace(const std::shared_ptr<const Context>& shared, std::shared_ptr<Allocator> allocator);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // Counts a run. The reference is good until the next call.
  Plan& plan_for(const Integers& key);
  // A buffer of at least this size. If it has to grow, its contents and every graph are lost.
  void* reserve(int64_t bytes);
  Mailbox& mailbox() const { return *static_cast<Mailbox*>(mailbox_.get()); }

  // The rest is for a GPU only.
  // Whether to capture a plan that has no graph. It may drop that of a much rarer plan.
  bool makes_room_for_graph(const Plan& plan);
  void* capture_stream() const { return own_stream_; }
  // An event for the copies from the host.
  void* uploaded() const { return uploaded_; }
  Transfers& transfers() { return transfers_; }

 private:
  friend class WorkspacePool;
  void close() noexcept;

  const Context& context_;
  std::shared_ptr<Allocator> allocator_;
  Buffer buffer_;
  std::shared_ptr<void> mailbox_;
  Transfers transfers_;
  std::map<Integers, Plan> plans_;
  int64_t clock_ = 0;
  void* own_stream_ = nullptr;
  void* uploaded_ = nullptr;
  void* last_work_ = nullptr;  // An event at the end of the last run.
  void* last_stream_ = nullptr;
};

// Gives each of the runs that overlap a workspace of its own.
class WorkspacePool {
 public:
  explicit WorkspacePool(std::shared_ptr<const Context> context);

  // Work that is enqueued on `stream` while the lease lives may use the workspace.
  class Lease {
   public:
    Lease(WorkspacePool& pool, void* stream);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    Workspace& workspace() { return taken_.front(); }

   private:
    WorkspacePool& pool_;
    std::list<Workspace> taken_;
  };

  serrate_allocator_statistics statistics() const { return allocator_->statistics(); }
  // Frees the workspaces that no run holds.
  void trim();

 private:
  std::list<Workspace> take(void* stream);
  void give_back(std::list<Workspace>& taken) noexcept;

  std::shared_ptr<const Context> context_;
  std::shared_ptr<Allocator> allocator_;
  Mutex mutex_;
  std::list<Workspace> idle_;  // The most recently used comes first.
};

}  // namespace serrate::graph
