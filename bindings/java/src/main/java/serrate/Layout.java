package serrate;

import java.util.Arrays;

/** Where a tensor's elements are. Strides count elements. The arrays never change. */
record Layout(long address, DType dtype, long[] shape, long[] strides) {
  // The library's limit on a tensor's elements. Staying under it rules out overflow.
  private static final long MAX_ELEMENTS = 1L << 56;
  // A serrate_tensor as numbers: address, type, device type and index, rank, then the shape and the strides.
  static final int SHAPE_FIELD = 5;
  static final int FIELDS = SHAPE_FIELD + 2 * Native.SERRATE_MAX_RANK;

  /** Describes a row-major tensor that has no address yet. */
  static Layout dense(DType dtype, long... sizes) {
    long[] shape = sizes.clone();
    if (shape.length > Native.SERRATE_MAX_RANK) {
      throw SerrateException.unsupported(
          "shape is %s; the limit is %d axes", Arrays.toString(shape), Native.SERRATE_MAX_RANK);
    }
    long[] strides = new long[shape.length];
    long stride = 1;
    for (int axis = shape.length - 1; axis >= 0; axis--) {
      if (shape[axis] < 0 || shape[axis] > (MAX_ELEMENTS - 1) / stride) {
        throw SerrateException.invalid(
            "shape is %s; sizes must not be negative, and must make fewer than 2^56 elements", Arrays.toString(shape));
      }
      strides[axis] = stride;
      stride *= Math.max(shape[axis], 1);
    }
    return new Layout(0, dtype, shape, strides);
  }

  Layout at(long newAddress) {
    return new Layout(newAddress, dtype, shape, strides);
  }

  long elements() {
    long elements = 1;
    for (long size : shape) {
      elements *= size;
    }
    return elements;
  }

  long bytes() {
    return elements() * dtype.bytes();
  }

  /** The bytes from the first element to the end of the last, if there is one. */
  long spanBytes() {
    long span = 1;
    for (int axis = 0; axis < shape.length; axis++) {
      span += (shape[axis] - 1) * strides[axis];
    }
    return span * dtype.bytes();
  }

  boolean isContiguous() {
    long expected = 1;
    for (int axis = shape.length - 1; axis >= 0; axis--) {
      if (shape[axis] > 1 && strides[axis] != expected) {
        return elements() == 0;
      }
      expected *= shape[axis];
    }
    return true;
  }

  void requireContiguous(String name) {
    if (!isContiguous()) {
      throw SerrateException.unsupported("%s has shape %s and strides %s; it must be contiguous", name,
          Arrays.toString(shape), Arrays.toString(strides));
    }
  }

  int axisIndex(int axis) {
    if (axis < -shape.length || axis >= shape.length) {
      throw SerrateException.invalid("axis is %d; the tensor has shape %s", axis, Arrays.toString(shape));
    }
    return Math.floorMod(axis, shape.length);
  }

  Layout reshape(long... newShape) {
    requireContiguous("the tensor");
    Layout reshaped = dense(dtype, newShape);
    if (reshaped.elements() != elements()) {
      throw SerrateException.invalid(
          "shape is %s; it must have the %d elements of %s", Arrays.toString(newShape), elements(), this);
    }
    return reshaped.at(address);
  }

  Layout narrow(int axis, long start, long length) {
    int index = axisIndex(axis);
    if (start < 0 || length < 0 || start > shape[index] - length) {
      throw SerrateException.invalid(
          "start is %d and length is %d; axis %d has size %d", start, length, axis, shape[index]);
    }
    long[] narrowed = shape.clone();
    narrowed[index] = length;
    long offset = length == 0 || elements() == 0 ? 0 : start * strides[index];
    return new Layout(address + offset * dtype.bytes(), dtype, narrowed, strides);
  }

  Layout select(int axis, long entry) {
    int index = axisIndex(axis);
    return new Layout(narrow(axis, entry, 1).address, dtype, without(shape, index), without(strides, index));
  }

  Layout transpose(int axis, int other) {
    int a = axisIndex(axis);
    int b = axisIndex(other);
    return new Layout(address, dtype, swapped(shape, a, b), swapped(strides, a, b));
  }

  Layout strided(Buffer buffer, long offset, long[] newShape, long[] steps) {
    Layout view = new Layout(address, dtype, dense(dtype, newShape).shape, steps.clone());
    if (view.strides.length != view.shape.length) {
      throw SerrateException.invalid(
          "strides is %s; it needs one entry for each of %s", Arrays.toString(steps), Arrays.toString(newShape));
    }
    if (view.elements() == 0) {
      return view;
    }
    long room = (buffer.address() + buffer.bytes() - address) / dtype.bytes();
    if (!view.fitsWithin(room, offset)) {
      throw SerrateException.invalid(
          "offset is %d, shape %s and strides %s; none may be negative, and the view must end within %d elements",
          offset, Arrays.toString(newShape), Arrays.toString(steps), room);
    }
    return view.at(address + offset * dtype.bytes());
  }

  /** The fields of serrate_tensor, as typemaps.i reads them. */
  long[] describe(DeviceInfo device) {
    return describe(device.type(), device.index());
  }

  long[] describe(DeviceInfo.Type deviceType, int deviceIndex) {
    long[] head = {address, dtype.value, deviceType.value, deviceIndex, shape.length};
    long[] fields = Arrays.copyOf(head, FIELDS);
    System.arraycopy(shape, 0, fields, head.length, shape.length);
    System.arraycopy(strides, 0, fields, head.length + Native.SERRATE_MAX_RANK, shape.length);
    return fields;
  }

  static boolean isAbsent(long[] fields) {
    return fields[1] == Native.SERRATE_DTYPE_NONE;
  }

  static DType dtypeIn(long[] fields) {
    return Enums.find(DType.values(), each -> each.value, (int) fields[1]);
  }

  static long[] shapeIn(long[] fields) {
    return Arrays.copyOfRange(fields, SHAPE_FIELD, SHAPE_FIELD + (int) fields[SHAPE_FIELD - 1]);
  }

  @Override
  public String toString() {
    return dtype + " " + Arrays.toString(shape);
  }

  private boolean fitsWithin(long room, long offset) {
    if (offset < 0 || offset >= room) {
      return false;
    }
    long spare = room - offset - 1;
    for (int axis = 0; axis < shape.length; axis++) {
      long steps = shape[axis] - 1;
      if (strides[axis] < 0 || (steps > 0 && strides[axis] > spare / steps)) {
        return false;
      }
      spare -= steps * strides[axis];
    }
    return true;
  }

  private static long[] without(long[] values, int index) {
    long[] rest = Arrays.copyOf(values, values.length - 1);
    System.arraycopy(values, index + 1, rest, index, rest.length - index);
    return rest;
  }

  private static long[] swapped(long[] values, int a, int b) {
    long[] result = values.clone();
    result[a] = values[b];
    result[b] = values[a];
    return result;
  }
}
