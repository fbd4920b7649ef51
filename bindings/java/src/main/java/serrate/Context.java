package serrate;

/**
 * One device, and a first stream on it. Closing it closes that stream; other streams and tensors keep working, and keep
 * the device open until they are closed too.
 */
public final class Context extends Stream {
  /** The options of {@link Context#open(Options)}. */
  public static final class Options {
    private int deviceType = Native.SERRATE_DEVICE_DEFAULT;
    private int deviceIndex;
    private int threads;
    private boolean forcePortable;
    private Allocator.Kind allocator = Allocator.Kind.CACHING;
    private long memoryLimit;

    /** Selects a usable GPU, or else the CPU. */
    public Options() {}

    /** Selects the CPU. */
    public Options cpu() {
      deviceType = Native.SERRATE_DEVICE_CPU;
      deviceIndex = 0;
      return this;
    }

    /** Selects a GPU by its number. Opening then fails rather than take the CPU. */
    public Options cuda(int index) {
      deviceType = Native.SERRATE_DEVICE_CUDA;
      deviceIndex = index;
      return this;
    }

    /** Sets the CPU threads for each call; by default, as many as the process may use. */
    public Options threads(int threads) {
      this.threads = threads;
      return this;
    }

    /** Runs the portable kernels on a Hopper card too. */
    public Options forcePortable(boolean forcePortable) {
      this.forcePortable = forcePortable;
      return this;
    }

    /** Selects how memory is pooled; by default, {@link Allocator.Kind#CACHING}. */
    public Options allocator(Allocator.Kind allocator) {
      this.allocator = allocator;
      return this;
    }

    /** Sets the first value of {@link Allocator#setLimit(long)}. */
    public Options memoryLimit(long bytes) {
      this.memoryLimit = bytes;
      return this;
    }
  }

  private Context(WorkQueue queue) {
    super(queue);
  }

  /** Opens a usable GPU, or else the CPU. */
  public static Context open() {
    return open(new Options());
  }

  /** Opens the device that the options select. */
  public static Context open(Options options) {
    try (var fields = new SerrateContextOptions()) {
      fields.setDeviceType(options.deviceType);
      fields.setDeviceIndex(options.deviceIndex);
      fields.setThreads(options.threads);
      fields.setForcePortable(Call.flag(options.forcePortable));
      var device = new Device(fields, options.allocator, options.memoryLimit);
      try {
        return new Context(WorkQueue.create(device));
      } finally {
        device.close(); // From here on, its users keep it.
      }
    }
  }

  /** Returns the pool that the device's tensors come from. */
  public Allocator allocator() {
    return new Allocator(this);
  }

  /** Makes another stream on the device. Its work may overlap that of other streams. */
  public Stream newStream() {
    try (var call = new Call(this)) {
      return new Stream(WorkQueue.create(call.queue.device));
    }
  }

  /**
   * Enqueues on a cudaStream_t of the caller's, which must stay valid until the result is closed. cudaStreamPerThread
   * is refused.
   */
  public Stream wrapStream(long handle) {
    try (var call = new Call(this)) {
      return new Stream(WorkQueue.wrap(call.queue.device, handle));
    }
  }
}
