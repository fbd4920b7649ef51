/**
 * Transformer and recommender kernels for batches of unequal length, on an NVIDIA GPU or on the CPU.
 *
 * <p>{@link serrate.Context#open()} gives one device and a first {@link serrate.Stream} on it. Operations are static
 * methods of a class for each family, such as {@link serrate.Attention}, and take and return a {@link serrate.Tensor}.
 * On a GPU they only enqueue their work; reading a tensor waits for it.
 *
 * <p>Contexts, streams and tensors may be used from many threads, and closed in any order, more than once, or while in
 * use. Using a closed one throws {@link java.lang.IllegalStateException}. What was made from a context keeps working
 * after the context is closed. The garbage collector closes what is left open, but it does not see how much memory a
 * tensor holds.
 *
 * <p>Other failures throw {@link serrate.SerrateException}. A GPU finds bad offsets and lengths after the call has
 * returned: the next call on that context, or the next wait, throws.
 */
package serrate;
