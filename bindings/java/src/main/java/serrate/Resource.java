package serrate;

import java.lang.ref.Cleaner;
import java.util.concurrent.atomic.AtomicLong;

/** Something native, which is freed once it is closed and nothing uses it. It never refers to its public handle. */
abstract class Resource {
  private static final Cleaner CLEANER = Cleaner.create();
  private static final long CLOSED = 1;
  private static final long ONE_USER = 2;

  // ONE_USER for each user, plus CLOSED.
  private final AtomicLong state = new AtomicLong();

  /** Runs once, on the thread that lets go last. */
  abstract void free();

  /** Closes this when the handle is collected, or when the result is cleaned. */
  final Cleaner.Cleanable closeWith(Object handle) {
    return CLEANER.register(handle, this::close);
  }

  /** Becomes a user, unless this is closed. */
  final boolean acquire() {
    return (state.getAndUpdate(now -> (now & CLOSED) == 0 ? now + ONE_USER : now) & CLOSED) == 0;
  }

  /** Becomes a user even if this is closed, as long as another user still keeps it. */
  final boolean retain() {
    return state.getAndUpdate(now -> now == CLOSED ? now : now + ONE_USER) != CLOSED;
  }

  final void release() {
    if (state.addAndGet(-ONE_USER) == CLOSED) {
      free();
    }
  }

  final void close() {
    if (state.getAndUpdate(now -> now | CLOSED) == 0) {
      free();
    }
  }

  final boolean isClosed() {
    return (state.get() & CLOSED) != 0;
  }
}
