package serrate

import (
	"sync/atomic"

	"serrate/internal/native"
)

// Options are the options of [Open].
type Options struct {
	Device        DeviceType // CUDA fails rather than take the CPU.
	Index         int        // The GPU's number.
	Threads       int        // CPU threads for each call; by default, as many as the process may use.
	ForcePortable bool       // Run the portable kernels on a Hopper card too.
	Allocator     AllocatorKind
	MemoryLimit   int64 // See [Context.SetMemoryLimit].
}

// Context is one device, with a first stream on it. Closing it closes that stream; other streams and tensors keep
// working, and keep the device open until they are closed too.
type Context struct {
	*Stream
}

// Open opens a device. With nil options it takes a usable GPU, or else the CPU.
func Open(options *Options) (*Context, error) {
	o := orZero(options)
	if int(int32(o.Index)) != o.Index || int(int32(o.Threads)) != o.Threads {
		return nil, failure(ErrInvalidArgument, "Index is %d and Threads is %d; each must fit 32 bits", o.Index, o.Threads)
	}
	raw := native.ContextOptions{
		DeviceType: int32(o.Device), DeviceIndex: int32(o.Index), Threads: int32(o.Threads),
		ForcePortable: flag(o.ForcePortable),
	}
	// Results go to variables of their own, since C may not be given memory that holds a Go pointer.
	var handle *native.Context
	var allocator *native.Allocator
	if err := check(native.ContextCreate(&raw, &handle)); err != nil {
		return nil, err
	}
	d := &device{handle: handle}
	d.retain()
	defer d.release()
	var info native.DeviceInfo
	if err := check(native.ContextDescribe(d.handle, &info)); err != nil {
		return nil, err
	}
	d.info = deviceInfoOf(&info)
	pool := native.AllocatorOptions{Kind: int32(o.Allocator), LimitBytes: o.MemoryLimit}
	if err := check(native.AllocatorCreate(d.handle, &pool, &allocator)); err != nil {
		return nil, err
	}
	d.allocator = allocator
	stream, err := newStream(d)
	return result(&Context{stream}, err)
}

// Close is [Stream.Close] of the first stream.
func (ctx *Context) Close() error {
	if ctx == nil {
		return nil
	}
	return ctx.Stream.Close()
}

// NewStream makes another stream on the device. Its work may overlap that of other streams.
func (ctx *Context) NewStream() (*Stream, error) {
	c := ctx.begin()
	defer c.end()
	if c.err != nil {
		return nil, c.err
	}
	return newStream(ctx.device)
}

// device is the C context and its allocator, shared by the streams and the memory made from it.
type device struct {
	users     atomic.Int64
	handle    *native.Context
	allocator *native.Allocator
	info      DeviceInfo
}

func (d *device) retain() { d.users.Add(1) }

func (d *device) release() {
	if d.users.Add(-1) == 0 {
		native.AllocatorDestroy(d.allocator)
		native.ContextDestroy(d.handle)
	}
}

func (d *device) isSameAs(other *device) bool {
	return d.info.Type == other.info.Type && d.info.Index == other.info.Index
}
