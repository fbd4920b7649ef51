package serrate

import (
	"errors"
	"io"
	"math/rand"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestUseAfterCloseIsAnError(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		b, stream := newSmallBatch(ctx.Stream, 1), must(ctx.NewStream())
		view, closedView := must(b.x.Select(0, 1)), must(b.x.Select(0, 1))
		ok(closedView.Close())
		requireError(t, errorOf(ToFloat32(closedView)), ErrClosed, "float32 [2 16]")
		requireEqual(t, valuesOf(view), valuesOf(b.x)[32:64])

		for _, each := range []io.Closer{
			b.x, b.x, stream, stream, (*Tensor)(nil), (*Stream)(nil), (*Context)(nil), &Tensor{}, &Stream{}, &Context{},
		} {
			ok(each.Close())
		}
		for _, err := range []error{
			errorOf(b.run(ctx.Stream, nil)), errorOf(ToFloat32(b.x)), errorOf(ToFloat32(view)), errorOf(b.x.Select(0, 0)),
			ctx.Clear(b.x), stream.Synchronize(), errorOf(stream.Zeros(Int8, 1)), stream.Clear(b.offsets),
			stream.Copy(b.offsets, b.offsets), errorOf(FromSlice(stream, []int8{1})), errorOf(b.run(stream, nil)),
		} {
			requireError(t, err, ErrClosed, "is closed")
		}
		ok(ctx.Close())
		requireError(t, errorOf(ctx.NewStream()), ErrClosed, "is closed")
	})
}

func TestThingsCloseInAnyOrder(t *testing.T) {
	onEachDevice(t, func(t *testing.T, first *Context) {
		random := rand.New(rand.NewSource(1))
		for trial := 0; trial < 30; trial++ {
			ctx := openBackend(first.Device().Path.String())
			b, stream := newSmallBatch(ctx.Stream, 1), must(ctx.NewStream())
			out := must(b.run(stream, nil))
			things, closed := []io.Closer{ctx, stream, b.x, b.offsets, out}, map[io.Closer]bool{}
			for _, index := range random.Perm(len(things)) {
				if ctx.device.users.Load() == 0 {
					t.Fatal("the device was freed before its last user")
				}
				ok(things[index].Close())
				closed[things[index]] = true
				if !closed[out] {
					requireClose(t, out, b.want)
				}
				if !closed[stream] && !closed[b.x] && !closed[b.offsets] {
					requireEqual(t, b.verify(stream), nil)
				}
			}
			requireEqual(t, ctx.device.users.Load(), 0)
		}
	})
}

func TestAFailedCallFreesItsOutput(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := must(ctx.Zeros(Int32, 1, 1, 8))
		before := ctx.device.users.Load()
		requireError(t, errorOf(ctx.Attention(x, x, x, nil)), ErrInvalidArgument, "q is int32")
		requireEqual(t, ctx.device.users.Load(), before)
		ok(x.Close())
	})
}

func TestTheCollectorClosesWhatIsLeftOpen(t *testing.T) {
	for _, name := range backends() {
		d := func() *device {
			ctx := openBackend(name)
			must(newSmallBatch(ctx.Stream, 1).run(must(ctx.NewStream()), nil))
			return ctx.device
		}()
		for deadline := time.Now().Add(20 * time.Second); d.users.Load() > 0 && time.Now().Before(deadline); {
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
		requireEqual(t, d.users.Load(), 0)
	}
}

func TestInputsSurviveCollectionDuringTheCall(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		b, out := newSmallBatch(ctx.Stream, 1), must(ctx.Empty(Float32, 100, 8, 2, 16))
		data := must(ToFloat32(b.x))
		var isDone atomic.Bool
		defer isDone.Store(true)
		go func() {
			for !isDone.Load() {
				runtime.GC()
				time.Sleep(time.Millisecond)
			}
		}()
		for round := 0; round < 100; round++ {
			ok(ctx.Clear(out))
			for call := 0; call < 100; call++ {
				// The view's owner is out of reach before the call has even begun.
				x := must(must(FromSlice(ctx.Stream, data)).Reshape(8, 2, 16))
				must(smallBatch{x: x, offsets: b.offsets}.run(ctx.Stream, must(out.Select(0, call))))
			}
			for results := valuesOf(out); len(results) > 0; results = results[len(b.want):] {
				requireEqual(t, mismatch(results[:len(b.want)], b.want, tolerances[Float32]), nil)
			}
		}
	})
}

func inGoroutines(count int, body func(index int)) {
	var group sync.WaitGroup
	for index := 0; index < count; index++ {
		group.Add(1)
		go func(index int) {
			defer group.Done()
			body(index)
		}(index)
	}
	group.Wait()
}

func TestGoroutinesThatChangeThreadsShareAContext(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		inGoroutines(32, func(index int) {
			b := newSmallBatch(ctx.Stream, int64(index))
			for call := 0; call < 20; call++ {
				runtime.Gosched()
				if err := b.verify(ctx.Stream); err != nil {
					t.Error(err)
				}
			}
		})
	})
}

func TestClosingUnderRunningCallsIsSafe(t *testing.T) {
	onEachDevice(t, func(t *testing.T, first *Context) {
		for trial := 0; trial < 20; trial++ {
			ctx := openBackend(first.Device().Path.String())
			b := newSmallBatch(ctx.Stream, 1)
			things := []io.Closer{ctx, b.x, b.offsets}
			var calls atomic.Int32
			inGoroutines(4, func(int) {
				err := b.verify(ctx.Stream)
				for ; err == nil; err = b.verify(ctx.Stream) {
					if calls.Add(1) == 10 {
						ok(things[trial%len(things)].Close())
					}
				}
				if !errors.Is(err, ErrClosed) {
					t.Error(err)
				}
			})
			for _, each := range things {
				ok(each.Close())
			}
			requireEqual(t, ctx.device.users.Load(), 0)
		}
	})
}

func TestAStreamReusesItsWorkspace(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		first := must(ctx.takeWorkspace(1000))
		second := must(ctx.takeWorkspace(1000))
		if first.address == second.address {
			t.Fatal("two running calls share a workspace")
		}
		ctx.workspaces.giveBack(second)
		ctx.workspaces.giveBack(first)
		for bytes := int64(0); bytes <= 1<<20; bytes += 256 {
			taken := must(ctx.takeWorkspace(bytes))
			if taken.bytes < bytes || (bytes <= 1000 && taken != first) {
				t.Fatalf("got %v for %d bytes", taken, bytes)
			}
			ctx.workspaces.giveBack(taken)
		}
		requireEqual(t, len(ctx.workspaces.outgrown), 11)
	})
}
