package serrate;

import java.util.HashMap;
import java.util.Map;

/**
 * The tables of rotary embedding. At position p, pair n of a head, (a, b), becomes (a cos[p, n] - b sin[p, n], a sin[p,
 * n] + b cos[p, n]). Channels from 2 * pairs on are left as they are.
 *
 * @param cos [positions, pairs]; float32 or the type of what is rotated
 * @param sin the same
 * @param interleaved whether pair n is channels 2n and 2n + 1, and not n and n + pairs
 */
public record Rotation(Tensor cos, Tensor sin, boolean interleaved) {
  static final Rotation NONE = new Rotation(null, null, false);

  Map<String, Object> fields() {
    Map<String, Object> fields = new HashMap<>();
    fields.put("cos", cos);
    fields.put("sin", sin);
    fields.put("interleaved", interleaved);
    return fields;
  }
}
