package serrate

import (
	"testing"
	"time"

	"serrate/internal/cudatest"
)

func badBatch(s *Stream) smallBatch {
	batch := newSmallBatch(s, 1)
	batch.offsets = int32s(s, 0, 5, 2, 8)
	return batch
}

const badBatchFault = "fault in attention: q_offsets[2] is 2"

func TestAFaultIsReportedOnceAndLeavesTheContextUsable(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		requireError(t, faultOf(ctx.Stream, errorOf(badBatch(ctx.Stream).run(ctx.Stream, nil))), ErrFault, badBatchFault)
		requireEqual(t, newSmallBatch(ctx.Stream, 2).verify(ctx.Stream), nil)
	})
}

func TestAGPUFaultReachesTheNextReadCallOrClose(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		batch := badBatch(ctx.Stream)
		out := must(batch.run(ctx.Stream, nil))
		requireError(t, errorOf(ToFloat32(out)), ErrFault, badBatchFault)

		must(batch.run(ctx.Stream, out))
		var err error
		for deadline := time.Now().Add(10 * time.Second); err == nil && time.Now().Before(deadline); {
			err = ctx.Clear(out)
		}
		requireError(t, err, ErrFault, badBatchFault)

		must(batch.run(ctx.Stream, out))
		requireError(t, ctx.Close(), ErrFault, badBatchFault)
	})
}

func TestSynchronizeWaitsThoughAFaultIsRecordedAlready(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		must(badBatch(ctx.Stream).run(ctx.Stream, nil))
		ctx.wait()
		var err error
		if cudatest.Stall(ctx.Handle(), func() { err = ctx.Synchronize() }) {
			t.Error("it did not wait for the stream")
		}
		requireError(t, err, ErrFault, badBatchFault)
	})
}

func TestSynchronizeLeavesNoFaultOfTheWorkThatItWaitedFor(t *testing.T) {
	onEachGPU(t, func(t *testing.T, ctx *Context) {
		other := must(ctx.NewStream())
		defer other.Close()
		late, early := badBatch(ctx.Stream), badBatch(other)
		earlyOut := must(other.Zeros(Float32, 8, 2, 16))
		lateOut := must(late.run(ctx.Stream, nil))
		requireError(t, ctx.Synchronize(), ErrFault, badBatchFault)
		cudatest.Stall(ctx.Handle(), func() {
			must(late.run(ctx.Stream, lateOut))
			must(early.run(other, earlyOut))
			other.wait()
		})
		requireError(t, ctx.Synchronize(), ErrFault, badBatchFault)
		requireEqual(t, ctx.Synchronize(), nil)
	})
}

func TestAStatusTensorTakesTheFault(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		b, status := badBatch(ctx.Stream), must(ctx.Empty(Int64, StatusSize))
		_, err := ctx.Attention(b.x, b.x, b.x, &AttentionOptions{QOffsets: b.offsets, Status: status})
		if ctx.Device().Type == CPU {
			requireError(t, err, ErrFault, badBatchFault)
		} else {
			requireEqual(t, faultOf(ctx.Stream, err), nil)
		}
		requireError(t, CheckStatus(status), ErrFault, badBatchFault)

		must(ctx.Attention(b.x, b.x, b.x, &AttentionOptions{Status: status}))
		requireEqual(t, CheckStatus(status), nil)
		requireError(t, CheckStatus(b.x), ErrInvalidArgument, "int64")
	})
}
