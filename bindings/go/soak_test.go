package serrate

import (
	"runtime"
	"sort"
	"testing"

	"serrate/internal/heaptest"
)

// bytesInUse counts Go's heap and C's.
func bytesInUse() int {
	var heap runtime.MemStats
	runtime.GC()
	runtime.GC() // What has a finalizer takes two.
	runtime.ReadMemStats(&heap)
	return int(heap.HeapAlloc) + heaptest.BytesInUse()
}

// Whatever the driver holds for a GPU also takes some of the host's memory.
func TestMemoryIsFlatOver100000Calls(t *testing.T) {
	const periods, callsInEach = 10, 10000
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x, wrong := randomTensor(ctx.Stream, 1, Float32, 8, 1, 16), must(ctx.Zeros(Int32, 8, 1, 16))
		growth := make([]int, periods)
		for period := range growth {
			before := bytesInUse()
			for call := 0; call < callsInEach; call++ {
				ok(must(ctx.Attention(x, x, x, nil)).Close())
				requireError(t, errorOf(ctx.Attention(wrong, x, x, nil)), ErrInvalidArgument, "q is int32")
			}
			ok(ctx.Synchronize())
			growth[period] = bytesInUse() - before
		}
		// Pools grow in steps; a leak grows in every period, by 8 bytes a call or more.
		sort.Ints(growth)
		if growth[periods/2] >= 4*callsInEach {
			t.Fatalf("the periods grew by %v bytes", growth)
		}
	})
}
