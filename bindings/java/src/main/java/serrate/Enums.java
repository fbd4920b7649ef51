package serrate;

import java.util.Arrays;
import java.util.function.ToIntFunction;

/** Turns the library's numbers into constants. */
final class Enums {
  private Enums() {}

  static <E> E find(E[] constants, ToIntFunction<E> valueOf, int value) {
    return Arrays.stream(constants).filter(each -> valueOf.applyAsInt(each) == value).findFirst().orElseThrow();
  }
}
