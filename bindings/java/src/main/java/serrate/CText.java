package serrate;

import java.nio.charset.StandardCharsets;

/** Strings as the library has them: UTF-8, ended by a NUL on the way in. */
final class CText {
  private CText() {}

  static byte[] encode(String text) {
    if (text.indexOf(0) >= 0) {
      throw SerrateException.invalid("the text \"%s\" holds a NUL, which it must not", text.replace('\0', '?'));
    }
    return (text + '\0').getBytes(StandardCharsets.UTF_8);
  }

  static String decode(byte[] text) {
    return new String(text, StandardCharsets.UTF_8);
  }
}
