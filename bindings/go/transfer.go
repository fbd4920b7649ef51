package serrate

import (
	"unsafe"

	"serrate/internal/native"
)

// FromSlice makes a tensor with a copy of data, in row-major order. Without a shape it has one axis.
func FromSlice[T Element](s *Stream, data []T, shape ...int) (*Tensor, error) {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	c := s.begin()
	defer c.end()
	t := c.empty(dtypeOf[T](), shape)
	return result(t, write(c, t, data))
}

// FromFloat32 is [FromSlice] with a conversion to any floating-point type.
func FromFloat32(s *Stream, dtype DType, data []float32, shape ...int) (*Tensor, error) {
	switch dtype {
	case Float32:
		return FromSlice(s, data, shape...)
	case Float16:
		return FromSlice(s, convert(data, ToF16), shape...)
	case BFloat16:
		return FromSlice(s, convert(data, ToBF16), shape...)
	case Float64:
		return FromSlice(s, convert(data, func(value float32) float64 { return float64(value) }), shape...)
	}
	return nil, failure(ErrInvalidArgument, "dtype is %v; it must be a floating-point type", dtype)
}

// Write copies data into a contiguous tensor, in stream order. The slice may be reused on return.
func Write[T Element](s *Stream, t *Tensor, data []T) error {
	c := s.begin()
	defer c.end()
	return write(c, t, data)
}

// Read copies a tensor into data, in row-major order. It waits for the stream that used the tensor last.
func Read[T Element](t *Tensor, data []T) error {
	if err := t.acquire(); err != nil {
		return err
	}
	defer t.memory.release()
	if err := requireElements[T](t, len(data)); err != nil {
		return err
	}
	if t.IsContiguous() {
		return t.download(bytesOf(data))
	}
	shape, strides, span := t.Shape(), t.Strides(), 1
	for axis, size := range shape {
		span += (size - 1) * strides[axis]
	}
	whole := make([]T, span)
	if err := t.download(bytesOf(whole)); err != nil {
		return err
	}
	gather(data, whole, shape, strides)
	return nil
}

// ToSlice is [Read] into a new slice.
func ToSlice[T Element](t *Tensor) ([]T, error) {
	data := make([]T, t.Len())
	return result(data, Read(t, data))
}

// ToFloat32 is [ToSlice] with a conversion from any floating-point type.
func ToFloat32(t *Tensor) ([]float32, error) {
	switch t.DType() {
	case Float16:
		return readAs(t, F16.Float32)
	case BFloat16:
		return readAs(t, BF16.Float32)
	case Float64:
		return readAs(t, func(value float64) float32 { return float32(value) })
	}
	return ToSlice[float32](t)
}

// WithSlice lends the memory of a contiguous CPU tensor to use, to read or write without a copy. The slice is valid
// until use returns, even if the tensor is closed meanwhile, and must not be kept.
func WithSlice[T Element](t *Tensor, use func(data []T)) error {
	if err := t.acquire(); err != nil {
		return err
	}
	defer t.memory.release()
	if info := t.memory.device.info; info.Type != CPU {
		return failure(ErrUnsupported, "the tensor is on %v; only the CPU's memory can be a slice", info)
	}
	if err := t.requireContiguous("the tensor"); err != nil {
		return err
	}
	if err := requireElements[T](t, t.Len()); err != nil {
		return err
	}
	use(unsafe.Slice((*T)(pointerTo(t.raw.Address)), t.Len()))
	return nil
}

// Copy enqueues a copy between two contiguous tensors of one type and length on the stream's device.
func (s *Stream) Copy(destination, source *Tensor) error {
	c := s.begin()
	defer c.end()
	to, from := c.useContiguous(destination, "destination"), c.useContiguous(source, "source")
	if destination.DType() != source.DType() || destination.Len() != source.Len() {
		c.fail(failure(ErrInvalidArgument, "destination is %v and source is %v; types and lengths must be equal",
			destination, source))
	}
	return c.do(func(context *native.Context, stream uintptr) *native.Error {
		return native.CopyOnDevice(context, to, from, source.bytes(), stream)
	})
}

// Clear enqueues setting a contiguous tensor to zeros.
func (s *Stream) Clear(t *Tensor) error {
	c := s.begin()
	defer c.end()
	return c.clear(t)
}

// StatusSize is the length of an operation's Status option: an Int64 tensor that receives that call's fault, which then
// troubles no other user of the context.
const StatusSize = native.SERRATE_STATUS_SIZE

// CheckStatus waits for the operation that was given status, and returns its fault.
func CheckStatus(status *Tensor) error {
	var record [StatusSize]int64
	if err := Read(status, record[:]); err != nil {
		return err
	}
	return check(native.StatusError(unsafe.Pointer(&record)))
}

func (c *call) clear(t *Tensor) error {
	to := c.useContiguous(t, "the tensor")
	return c.do(func(context *native.Context, stream uintptr) *native.Error {
		return native.Fill(context, to, 0, t.bytes(), stream)
	})
}

// useContiguous is for the entries that take a bare address, and so cannot check its device.
func (c *call) useContiguous(t *Tensor, name string) unsafe.Pointer {
	c.fail(t.requireContiguous(name))
	return pointerTo(c.useHere(t, name).Address)
}

func (c *call) useHere(t *Tensor, name string) native.Tensor {
	if c.fail(t.requireOpen()) == nil && !c.stream.device.isSameAs(t.memory.device) {
		c.fail(failure(ErrInvalidArgument, "%s is on %v; the stream is on %v", name, t.memory.device.info,
			c.stream.device.info))
	}
	return c.use(t)
}

func write[T Element](c *call, t *Tensor, data []T) error {
	to := c.useContiguous(t, "the tensor")
	c.fail(requireElements[T](t, len(data)))
	return c.do(func(context *native.Context, stream uintptr) *native.Error {
		return native.CopyToDevice(context, to, startOf(data), t.bytes(), stream)
	})
}

// download copies the bytes from the first element on. The caller has acquired the tensor.
func (t *Tensor) download(data []byte) error {
	s := t.memory.lastStream.Load()
	context, stream := s.device.handle, s.handle
	if s.retainOrDrain() {
		defer s.release()
	} else {
		context, stream = t.memory.device.handle, 0
	}
	err := check(native.CopyToHost(context, startOf(data), pointerTo(t.raw.Address), int64(len(data)), stream))
	if err != nil {
		return err
	}
	return check(native.ContextPollError(context))
}

func requireElements[T Element](t *Tensor, length int) error {
	if t.DType() == dtypeOf[T]() && t.Len() == length {
		return nil
	}
	return failure(ErrInvalidArgument, "the slice has %d elements of %v; the tensor has %d of %v", length, dtypeOf[T](),
		t.Len(), t.DType())
}

func readAs[T Element](t *Tensor, each func(T) float32) ([]float32, error) {
	data, err := ToSlice[T](t)
	return result(convert(data, each), err)
}

func gather[T any](packed, strided []T, shape, strides []int) {
	if len(shape) == 1 {
		for i := range packed {
			packed[i] = strided[i*strides[0]]
		}
		return
	}
	each := len(packed) / shape[0]
	for i := 0; i < shape[0]; i++ {
		gather(packed[i*each:(i+1)*each], strided[i*strides[0]:], shape[1:], strides[1:])
	}
}

func startOf[T any](data []T) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	return unsafe.Pointer(&data[0])
}

func bytesOf[T Element](data []T) []byte {
	return unsafe.Slice((*byte)(startOf(data)), len(data)*dtypeOf[T]().Size())
}
