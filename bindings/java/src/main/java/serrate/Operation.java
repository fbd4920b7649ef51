package serrate;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;

/** One call of an operation: its arguments and its outputs, by the names of their C fields. */
final class Operation {
  private final String name;
  private final Map<String, Object> values = new HashMap<>();
  private final Map<String, Tensor> outputs = new LinkedHashMap<>();
  private final Map<String, Long> ownOpenSizes = new HashMap<>();
  private Tensor out;
  private Long openSize;
  private DType dtype;

  /** Starts a call of the C entry with this name after its prefix. */
  Operation(String name, Fields<?>... options) {
    this.name = name;
    for (Fields<?> fields : options) {
      values.putAll(fields.values);
      out = fields.out;
    }
  }

  /** Sets a field as in {@link Fields}. */
  Operation set(String field, Object value) {
    values.put(field, value);
    return this;
  }

  Operation setAll(Map<String, Object> group) {
    values.putAll(group);
    return this;
  }

  /** Leaves out options that concern another pass. */
  Operation without(String... fields) {
    for (String field : fields) {
      values.remove(field);
    }
    return this;
  }

  /** Gives the size of a new output that the arguments leave open. */
  Operation openSize(long size) {
    openSize = size;
    return this;
  }

  /** The same for one output among several that have one. */
  Operation openSize(String field, long size) {
    ownOpenSizes.put(field, size);
    return this;
  }

  /** Gives a new {@code out} this type in place of the library's choice. */
  Operation dtype(DType type) {
    dtype = type;
    return this;
  }

  /** Adds an output. Unless it is given, it is made as the library describes it, and is null if that is absent. */
  Operation output(String field, Tensor given) {
    outputs.put(field, given);
    return this;
  }

  /** The same for outputs that the options may give under these names. */
  Operation outputs(String... fields) {
    for (String field : fields) {
      output(field, (Tensor) values.remove(field));
    }
    return this;
  }

  /** Runs an operation that has this one output, which its options may give. */
  Tensor run(Stream stream, String field) {
    return output(field, out).run(stream)[0];
  }

  /** Returns the outputs in the order of their adding. */
  Tensor[] run(Stream stream) {
    try (var call = new Call(stream)) {
      Tensor[] results = enqueue(call);
      call.keepOutputs();
      return results;
    }
  }

  /** The same for a step after which the call may still fail, and free what it made. */
  Tensor[] enqueue(Call call) {
    var struct = new Struct(name);
    values.forEach((field, value) -> put(call, struct, field, value));
    outputs.replaceAll((field, given) -> given != null ? given : make(call, struct, field));
    outputs.forEach((field, tensor) -> put(call, struct, field, tensor));
    struct.enqueue(call);
    return outputs.values().toArray(new Tensor[0]);
  }

  private static void put(Call call, Struct struct, String field, Object value) {
    if (value instanceof Tensor tensor) {
      struct.setTensor(field, call.use(tensor));
    } else if (value instanceof Dropout dropout) {
      dropout.fields.values.forEach((part, setting) -> put(call, struct, part, setting));
    } else if (value != null) {
      struct.set(field, value);
    }
  }

  private Tensor make(Call call, Struct struct, String field) {
    Long size = ownOpenSizes.getOrDefault(field, openSize);
    if (size != null && size < 0) {
      throw SerrateException.invalid("a size of the result is %d; sizes must not be negative", size);
    }
    long[] description = struct.describe(field, size != null ? size : Native.SERRATE_NO_SIZE);
    if (Layout.isAbsent(description)) {
      return null;
    }
    DType type = dtype != null && field.equals("out") ? dtype : Layout.dtypeIn(description);
    return call.empty(type, Layout.shapeIn(description));
  }
}
