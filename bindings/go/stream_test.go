package serrate

import (
	"errors"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"serrate/internal/cudatest"
)

// pipeline copies new inputs over old ones, runs attention, and copies the result out.
type pipeline struct {
	stream      *Stream
	old, new    smallBatch
	out, copied *Tensor
}

func newPipeline(t *testing.T, ctx *Context, stream *Stream) pipeline {
	p := pipeline{stream, newSmallBatch(ctx.Stream, 1), newSmallBatch(ctx.Stream, 2), nil, nil}
	p.out, p.copied = must(p.old.run(stream, nil)), must(stream.Zeros(Float32, 8, 2, 16))
	ok(stream.Copy(p.copied, p.out))
	ok(must(p.old.run(stream, nil)).Close()) // Leaves a block in the pool, since growing it may wait.
	ok(stream.Synchronize())
	// Freeing a context waits for the device, so other tests' leftovers must not be collected meanwhile.
	for round := 0; round < 3; round++ {
		runtime.GC()
		time.Sleep(50 * time.Millisecond)
	}
	percent := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(percent) })
	return p
}

func (p pipeline) enqueue() {
	ok(p.stream.Copy(p.old.x, p.new.x))
	must(p.old.run(p.stream, p.out))
	ok(p.stream.Copy(p.copied, p.out))
}

func TestCallsFollowTheCallersStreamWithoutWaiting(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		owner := must(ctx.NewStream())
		defer owner.Close()
		p := newPipeline(t, ctx, must(ctx.WrapStream(owner.Handle())))
		defer p.stream.Close()
		if !cudatest.Stall(owner.Handle(), p.enqueue) {
			t.Error("a call waited for the stream")
		}
		requireClose(t, p.copied, p.new.want)
	})
}

func TestAGraphHoldsTheWholeCall(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		p := newPipeline(t, ctx, ctx.Stream)
		cudatest.Replay(ctx.Handle(), p.enqueue, func() { requireClose(t, p.out, p.old.want) })
		requireClose(t, p.copied, p.new.want)
	})
}

func TestMemoryOutlivesTheWorkOnIt(t *testing.T) {
	onEachGPU(t, func(t *testing.T, _ *Context) {
		for _, kind := range allocatorKinds {
			ctx := must(Open(&Options{Device: CUDA, Allocator: kind}))
			p := newPipeline(t, ctx, must(ctx.NewStream()))
			inputs := []*Tensor{p.new.x, p.old.x, p.old.offsets}
			if !cudatest.Stall(p.stream.Handle(), func() {
				p.enqueue()
				ok(must(p.old.run(p.stream, nil)).Close())
				for _, input := range inputs {
					ok(input.Close())
				}
			}) {
				t.Error("making or closing a tensor waited for the stream")
			}
			for _, input := range inputs {
				must(ctx.Zeros(input.DType(), input.Shape()...)) // Would take the same memory, if it were free.
			}
			requireClose(t, p.copied, p.new.want)
			ok(p.stream.Close())
			ok(ctx.Close())
		}
	})
}

func TestATensorOutlivesTheStreamThatWasWrapped(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		owner := must(ctx.NewStream())
		wrapped := must(ctx.WrapStream(owner.Handle()))
		b := newSmallBatch(wrapped, 1)
		out := must(b.run(wrapped, nil))
		ok(wrapped.Close())
		ok(owner.Close())
		requireClose(t, out, b.want)
		ok(out.Close())
		requireEqual(t, b.verify(ctx.Stream), nil)
	})
}

func TestThePerThreadStreamIsRefused(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		wrapped, err := ctx.WrapStream(2)
		if wrapped != nil || !errors.Is(err, ErrInvalidArgument) || !strings.Contains(err.Error(), "cudaStreamPerThread") {
			t.Errorf("got %v and %v", wrapped, err)
		}
		for _, legacy := range []uintptr{0, 1} {
			wrapped = must(ctx.WrapStream(legacy))
			requireEqual(t, newSmallBatch(wrapped, 1).verify(wrapped), nil)
			ok(wrapped.Close())
		}
	})
}
