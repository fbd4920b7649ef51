package serrate

import "serrate/internal/native"

// call is one use of a stream, from begin to end. It keeps the stream and its tensors alive meanwhile. After the first
// error each step does nothing, so an operation is written straight through and checked once.
type call struct {
	stream *Stream // nil if it was closed.
	held   []*memory
	made   []*Tensor
	err    error
}

// begin starts a call, which fails at once if the device has recorded a fault.
func (s *Stream) begin() *call {
	c := s.enter()
	c.poll()
	return c
}

// enter starts a call that will wait, and so looks for a fault only then: work that still runs could record it again.
func (s *Stream) enter() *call {
	if s == nil || s.device == nil {
		return &call{err: failure(ErrInvalidArgument, "the stream is nil or zero; get one from Open or NewStream")}
	}
	if !s.life.acquire() {
		return &call{err: failure(ErrClosed, "the context or stream is closed")}
	}
	return &call{stream: s}
}

// end lets go of everything. A call that failed frees the outputs that it made.
func (c *call) end() {
	if c.err != nil {
		for _, t := range c.made {
			t.memory.close()
		}
	}
	for _, m := range c.held {
		m.release()
	}
	if c.stream != nil {
		c.stream.release()
	}
}

// fail records err, unless it is nil or not the first, and returns the call's error.
func (c *call) fail(err error) error {
	if c.err == nil {
		c.err = err
	}
	return c.err
}

// do runs a C entry with the call's context and stream.
func (c *call) do(entry func(context *native.Context, stream uintptr) *native.Error) error {
	if c.err != nil {
		return c.err
	}
	return c.fail(check(entry(c.stream.device.handle, c.stream.handle)))
}

func (c *call) poll() error {
	return c.do(func(context *native.Context, _ uintptr) *native.Error { return native.ContextPollError(context) })
}

func (c *call) synchronize() error {
	c.do(native.StreamSynchronize)
	return c.poll()
}

// use describes a tensor to the library. A nil tensor is absent.
func (c *call) use(t *Tensor) native.Tensor {
	if t == nil || c.err != nil || c.fail(t.acquire()) != nil {
		return native.Tensor{}
	}
	c.held = append(c.held, t.memory)
	// The library refuses a tensor on another device, and that must not change where it is read.
	if c.stream.device.isSameAs(t.memory.device) {
		t.memory.usedOn(c.stream)
	}
	return t.raw
}

// empty makes a tensor that is freed again if the call fails.
func (c *call) empty(dtype DType, shape []int) *Tensor {
	raw, bytes, err := denseLayout(dtype, shape)
	if c.fail(err) != nil {
		return nil
	}
	b, err := c.stream.allocate(bytes)
	if c.fail(err) != nil {
		return nil
	}
	t := newTensor(c.stream, b, raw)
	c.made = append(c.made, t)
	return t
}

// result gives the zero value with an error.
func result[T any](value T, err error) (T, error) {
	if err != nil {
		var zero T
		return zero, err
	}
	return value, nil
}

func orZero[T any](options *T) *T {
	if options == nil {
		return new(T)
	}
	return options
}

func flag(value bool) int32 {
	if value {
		return 1
	}
	return 0
}
