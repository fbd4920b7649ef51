package serrate;

import java.util.Locale;

/** A failed call. The message names the argument, the value found and the rule. */
public final class SerrateException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kind of failure. */
  public enum Code {
    /** The call breaks a documented rule. */
    INVALID_ARGUMENT(Native.SERRATE_ERROR_INVALID_ARGUMENT),
    /** The call makes sense, but is beyond a limit of the library. */
    UNSUPPORTED(Native.SERRATE_ERROR_UNSUPPORTED),
    /** The host or the device has too little free memory. */
    OUT_OF_MEMORY(Native.SERRATE_ERROR_OUT_OF_MEMORY),
    /** A device, its driver or a library that the call needs is missing. */
    UNAVAILABLE(Native.SERRATE_ERROR_UNAVAILABLE),
    /** CUDA reported a failure. */
    DEVICE(Native.SERRATE_ERROR_DEVICE),
    /** A tensor holds a bad offset, length or index. On a GPU it may come from an earlier call. */
    FAULT(Native.SERRATE_ERROR_FAULT),
    /** A file is unreadable, unwritable or damaged. */
    FILE(Native.SERRATE_ERROR_FILE),
    /** A bug in the library. */
    INTERNAL(Native.SERRATE_ERROR_INTERNAL),
    /** A run was stopped by its {@link Model.Cancellation}. */
    CANCELLED(Native.SERRATE_ERROR_CANCELLED);

    private final int value;

    Code(int value) {
      this.value = value;
    }
  }

  /** The kind of failure. */
  private final Code code;

  /** The tensor whose layout was refused. */
  private final String refusedLayout;

  private SerrateException(Code code, String message, String refusedLayout) {
    super(message);
    this.code = code;
    this.refusedLayout = refusedLayout;
  }

  /** Returns the kind of failure. */
  public Code code() {
    return code;
  }

  /**
   * Returns the C name of the operation's tensor whose strides or alignment were refused, or "". A contiguous tensor in
   * its place cures that.
   */
  public String refusedLayout() {
    return refusedLayout;
  }

  static SerrateException invalid(String format, Object... values) {
    return new SerrateException(Code.INVALID_ARGUMENT, String.format(Locale.ROOT, format, values), "");
  }

  static SerrateException unsupported(String format, Object... values) {
    return new SerrateException(Code.UNSUPPORTED, String.format(Locale.ROOT, format, values), "");
  }

  /** Takes over the result of a C entry. */
  static void check(long error) {
    if (error == 0) {
      return;
    }
    try {
      Code code = Enums.find(Code.values(), each -> each.value, Native.serrateErrorCode(error));
      throw new SerrateException(code, Native.serrateErrorMessage(error), Native.serrateErrorRefusedLayout(error));
    } finally {
      Native.serrateErrorDestroy(error);
    }
  }
}
