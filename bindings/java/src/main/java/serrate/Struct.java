package serrate;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The arguments struct of an operation, as bytes. Its layout comes from the table of operations.h. */
final class Struct {
  private record Field(int offset, char type) {}

  private record Table(long operation, int bytes, Map<String, Field> fields) {}

  private static final Map<String, Table> TABLES = new ConcurrentHashMap<>();

  private final String name;
  private final Table table;
  private final ByteBuffer bytes;

  Struct(String name) {
    this.name = name;
    table = TABLES.computeIfAbsent(name, Struct::readTable);
    bytes = ByteBuffer.allocate(table.bytes).order(ByteOrder.nativeOrder()).putLong(0, table.bytes);
  }

  /** Sets a number or a flag. */
  void set(String field, Object value) {
    Field found = find(field);
    Number number = value instanceof Boolean flag ? Integer.valueOf(Call.flag(flag)) : (Number) value;
    if (found.type == 'D') {
      bytes.putDouble(found.offset, number.doubleValue());
    } else if (found.type == 'J') {
      bytes.putLong(found.offset, number.longValue());
    } else {
      bytes.putInt(found.offset, number.intValue());
    }
  }

  /** Sets a tensor, from {@link Layout#describe}. */
  void setTensor(String field, long[] descriptor) {
    bytes.position(find(field).offset).putLong(descriptor[0]);
    for (int index = 1; index < Layout.SHAPE_FIELD; index++) {
      bytes.putInt((int) descriptor[index]);
    }
    for (int index = Layout.SHAPE_FIELD; index < Layout.FIELDS; index++) {
      bytes.putLong(descriptor[index]);
    }
  }

  /** Returns what the library says of an output, in the form of {@link Layout#describe}. */
  long[] describe(String output, long openSize) {
    long[] description = new long[Layout.FIELDS];
    Native.serrateDescribeOutput(name, bytes.array(), output, openSize, description);
    return description;
  }

  /** Sizes a workspace and enqueues the operation. */
  void enqueue(Call call) {
    long[] needed = {0};
    Native.sizeWorkspace(table.operation, call.context(), bytes.array(), needed);
    Buffer workspace = call.queue.takeWorkspace(needed[0]);
    try {
      Native.runOperation(
          table.operation, call.context(), bytes.array(), workspace.address(), workspace.bytes(), call.stream());
    } finally {
      call.queue.giveBack(workspace);
    }
  }

  private Field find(String field) {
    Field found = table.fields.get(field);
    if (found == null) {
      throw new IllegalStateException(name + " has no field " + field);
    }
    return found;
  }

  private static Table readTable(String name) {
    long operation = Native.findOperation(name);
    if (operation == 0) {
      throw new IllegalStateException("the library has no operation " + name);
    }
    Map<String, Field> fields = new HashMap<>();
    for (int index = 0; index < Native.fieldCount(operation); index++) {
      var field = new Field(Native.fieldOffset(operation, index), Native.fieldType(operation, index));
      fields.put(Native.fieldName(operation, index), field);
    }
    return new Table(operation, Native.argsBytes(operation), fields);
  }
}
