// Lets a long call see Ctrl-C. Python's own handler only notes the signal, for when it next runs bytecode, so one that
// also sets a flag stands before it during the call. For the main thread alone.
#ifndef SERRATE_PYTHON_INTERRUPTS_H
#define SERRATE_PYTHON_INTERRUPTS_H

#include <Python.h>
#include <signal.h>
#include <stdint.h>

static int32_t interrupted;
static struct sigaction outer_action;

static void note_interrupt(int number, siginfo_t* details, void* context) {
  __atomic_store_n(&interrupted, 1, __ATOMIC_RELAXED);
  if (outer_action.sa_flags & SA_SIGINFO) {
    outer_action.sa_sigaction(number, details, context);
  } else {
    outer_action.sa_handler(number);
  }
}

// Returns whether unwatch_interrupts() must follow.
static int watch_interrupts(void) {
  struct sigaction action;
  interrupted = 0;
  if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return 0;
  // A child that was forked during a call inherits the handler.
  if (action.sa_sigaction != note_interrupt) outer_action = action;
  action.sa_sigaction = note_interrupt;
  action.sa_flags |= SA_SIGINFO;
  return sigaction(SIGINT, &action, NULL) == 0;
}

static void unwatch_interrupts(void) { sigaction(SIGINT, &outer_action, NULL); }

#endif
