package serrate;

import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** A handle of the C library that needs nothing but its destroy entry. */
final class NativeHandle extends Resource {
  private final long value;
  private final LongConsumer destroy;
  private final String name;

  NativeHandle(long value, LongConsumer destroy, String name) {
    this.value = value;
    this.destroy = destroy;
    this.name = name;
  }

  /** Keeps the handle alive while {@code body} has it. Throws if it is closed. */
  <T> T use(LongFunction<T> body) {
    if (!acquire()) {
      throw new IllegalStateException("the " + name + " is closed");
    }
    try {
      return body.apply(value);
    } finally {
      release();
    }
  }

  void run(LongConsumer body) {
    use(handle -> {
      body.accept(handle);
      return null;
    });
  }

  @Override
  void free() {
    destroy.accept(value);
  }
}
