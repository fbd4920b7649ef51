// One whole call of an operation.
#pragma once

#include <cstring>
#include <functional>

#include "support/device_tensor.hpp"

namespace harness {

// An operation's two entries and a copy of their arguments, in one form for every operation.
class Invocation {
 public:
  template <class Args>
  Invocation(serrate_error* (*query)(serrate_context*, const Args*, int64_t*),
             serrate_error* (*operation)(serrate_context*, const Args*, void*, int64_t, void*), const Args& args)
      : query_(reinterpret_cast<Entry>(query)),
        operation_(reinterpret_cast<Entry>(operation)),
        call_query_(call<Args, int64_t*>),
        call_operation_(call<Args, void*, int64_t, void*>),
        args_(sizeof args / sizeof(int64_t)) {
    std::memcpy(args_.data(), &args, sizeof args);
  }

  // The entry's, without the prefix.
  std::string name() const;
  const void* args() const { return args_.data(); }
  serrate_tensor tensor_at(size_t offset) const;
  Invocation with_tensor_at(size_t offset, const serrate_tensor& tensor) const;

  serrate_error* workspace_size(const Backend& backend, int64_t* bytes) const;
  serrate_error* enqueue(const Backend& backend, void* workspace, int64_t bytes) const;
  // Asks for the workspace's size, calls the operation with exactly that much poisoned workspace, waits, and polls for
  // a fault. Returns the first error of any step, so bad offsets look the same on every back end.
  Outcome complete(const Backend& backend) const;

 private:
  using Entry = void (*)();

  template <class Args, class... Rest>
  static serrate_error* call(Entry entry, serrate_context* context, const void* bytes, Rest... rest) {
    Args args;
    std::memcpy(&args, bytes, sizeof args);
    return reinterpret_cast<serrate_error* (*)(serrate_context*, const Args*, Rest...)>(entry)(context, &args, rest...);
  }

  Entry query_, operation_;
  serrate_error* (*call_query_)(Entry, serrate_context*, const void*, int64_t*);
  serrate_error* (*call_operation_)(Entry, serrate_context*, const void*, void*, int64_t, void*);
  std::vector<int64_t> args_;
};

// While one exists, its thread's run() shows it each call before making it.
class CallObserver {
 public:
  using Visit = std::function<void(const Backend&, const Invocation&)>;

  explicit CallObserver(Visit visit);
  ~CallObserver();
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;
};

Outcome run(const Backend& backend, const Invocation& invocation);

template <class Query, class Operation, class Args>
Outcome run(const Backend& backend, Query workspace_size, Operation operation, const Args& args) {
  return run(backend, Invocation(workspace_size, operation, args));
}

}  // namespace harness
