package serrate;

import java.util.HashMap;
import java.util.Map;

/**
 * The options that were set, by the names of their C fields.
 *
 * @param <T> the class whose setters fill it
 */
final class Fields<T> {
  /** Each is a tensor, a number, a flag, or null for the default. Under "dropout" stands a {@link Dropout}. */
  final Map<String, Object> values = new HashMap<>();
  /** Receives the main result, whose field has another name in some operations. */
  Tensor out;
  private final T owner;

  /** An abstract class of options knows its subclass only as T. */
  @SuppressWarnings("unchecked")
  Fields(Object owner) {
    this.owner = (T) owner;
  }

  /** Returns the owner, as a setter does. */
  T set(String name, Object value) {
    values.put(name, value);
    return owner;
  }

  T out(Tensor tensor) {
    out = tensor;
    return owner;
  }

  boolean has(String name) {
    return values.get(name) != null;
  }

  T setAll(Map<String, Object> group) {
    values.putAll(group);
    return owner;
  }
}
