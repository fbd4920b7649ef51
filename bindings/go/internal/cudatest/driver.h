/* What the bindings' tests need of the CUDA driver: stalling a stream, and graphs. A result is 0 or a CUresult. */
#ifndef SERRATE_TEST_DRIVER_H
#define SERRATE_TEST_DRIVER_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <threads.h>

#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

enum { kStalled, kResumed, kTimedOut };
static atomic_int stall_state;

static inline int enter_context_of(intptr_t stream) {
  const int not_found = 500;
  if (dlopen("libcuda.so.1", RTLD_NOW) == NULL) return not_found;
  void* context = NULL;
  const int status = DRIVER("cuStreamGetCtx", intptr_t, void**)(stream, &context);
  return status != 0 ? status : DRIVER("cuCtxSetCurrent", void*)(context);
}

static inline void wait_until_resumed(void* unused) {
  (void)unused;
  const struct timespec millisecond = {0, 1000000};
  for (int waited = 0; waited < 50 || (waited < 5000 && stall_state == kStalled); ++waited) {
    (void)thrd_sleep(&millisecond, NULL);
  }
  int expected = kStalled;
  atomic_compare_exchange_strong(&stall_state, &expected, kTimedOut);
}

/* Holds the stream until resume(), for 50 ms at least and 5 s at most. */
static inline int stall(intptr_t stream) {
  stall_state = kStalled;
  const int status = enter_context_of(stream);
  return status != 0 ? status
                     : DRIVER("cuLaunchHostFunc", intptr_t, void (*)(void*), void*)(stream, wait_until_resumed, NULL);
}

/* Returns 1 if the stream was still held, so that no call since stall() has waited for it. */
static inline int resume(void) { return atomic_exchange(&stall_state, kResumed) == kStalled; }

/* The capture belongs to the calling thread. */
static inline int begin_capture(intptr_t stream) {
  const int thread_local_mode = 1;
  const int status = enter_context_of(stream);
  return status != 0 ? status : DRIVER("cuStreamBeginCapture_v2", intptr_t, int)(stream, thread_local_mode);
}

/* Returns the executable graph, or 0. */
static inline intptr_t end_capture(intptr_t stream) {
  void* graph = NULL;
  intptr_t executable = 0;
  if (DRIVER("cuStreamEndCapture", intptr_t, void**)(stream, &graph) != 0) return 0;
  DRIVER("cuGraphInstantiateWithFlags", intptr_t*, void*, uint64_t)(&executable, graph, 0);
  DRIVER("cuGraphDestroy", void*)(graph);
  return executable;
}

static inline int launch_once(intptr_t executable, intptr_t stream) {
  const int status = DRIVER("cuGraphLaunch", intptr_t, intptr_t)(executable, stream);
  DRIVER("cuGraphExecDestroy", intptr_t)(executable);
  return status;
}

#endif
