// Package serrate runs transformer and recommender kernels on batches of unequal length, without padding, on an NVIDIA
// GPU or on the CPU. It links to libserrate through pkg-config.
//
// [Open] gives a [Context], which is one device and a first [Stream] on it. Operations are methods of a stream, and
// take and return a [Tensor]. On a GPU they only enqueue their work; reading a tensor waits for it. Call
// [Stream.Synchronize] before giving a tensor from one stream to another.
//
// [LoadTextModel] turns texts into vectors or scores, and needs neither streams nor tensors.
//
// Every value may be used from many goroutines, and closed in any order, more than once, or while in use. What was made
// from a context keeps working after the context is closed. The garbage collector closes what is left open, but it does
// not see how much memory a tensor holds.
//
// A GPU finds bad offsets and lengths after the call has returned. The next call on that context, or the next wait,
// returns [ErrFault].
package serrate
