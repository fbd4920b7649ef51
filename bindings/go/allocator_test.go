package serrate

import "testing"

var allocatorKinds = []AllocatorKind{CachingAllocator, DriverAllocator}

func TestTensorsComeFromTheAllocator(t *testing.T) {
	onEachDevice(t, func(t *testing.T, first *Context) {
		for _, kind := range allocatorKinds {
			ctx := must(Open(&Options{Device: first.Device().Type, Allocator: kind, MemoryLimit: 3 << 20}))
			x := must(ctx.Zeros(Int8, 2<<20))
			requireError(t, errorOf(ctx.Empty(Int8, 2<<20)), ErrOutOfMemory, "a limit of 3145728")
			outside := must(ctx.Unpooled(Int8, 4<<20))
			ok(ctx.Clear(outside))
			requireEqual(t, must(ToSlice[int8](outside)), make([]int8, 4<<20))
			ok(outside.Close())
			ok(ctx.SetMemoryLimit(0))
			ok(must(ctx.Empty(Int8, 2<<20)).Close())
			counts := must(ctx.MemoryStatistics())
			requireEqual(t, counts, MemoryStatistics{2 << 20, 4 << 20, counts.ReservedBytes, 0, 1, 2})
			if kind == CachingAllocator {
				requireEqual(t, counts.ReservedBytes, 4<<20)
			}
			ok(x.Close())
			ok(ctx.TrimMemory(0))
			requireEqual(t, must(ctx.MemoryStatistics()).ReservedBytes, 0)
			ok(ctx.Close())
			requireError(t, ctx.TrimMemory(0), ErrClosed, "is closed")
		}
	})
	requireError(t, errorOf(Open(&Options{Device: CPU, MemoryLimit: -1})), ErrInvalidArgument, "limit_bytes is -1")
}

func TestRepeatedCallsReserveNoMoreMemory(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		b := newSmallBatch(ctx.Stream, 1)
		ok(b.verify(ctx.Stream))
		before := must(ctx.MemoryStatistics())
		for call := 0; call < 50; call++ {
			ok(b.verify(ctx.Stream))
		}
		after := must(ctx.MemoryStatistics())
		requireEqual(t, after.ReservedBytes, before.ReservedBytes)
		requireEqual(t, after.Allocations-before.Allocations, 50)
		ok(b.x.Close())
	})
}

func TestAWorkspaceGrowsRightUpToTheLimit(t *testing.T) {
	ctx := must(Open(&Options{Device: CPU, MemoryLimit: 2500}))
	defer ctx.Close()
	ctx.workspaces.giveBack(must(ctx.takeWorkspace(1000)))
	taken := must(ctx.takeWorkspace(1500))
	ctx.workspaces.giveBack(taken)
	requireEqual(t, taken.bytes, 1500)
}

func TestMemoryRemembersOnlyStreamsThatMayHaveWork(t *testing.T) {
	onEachDevice(t, func(t *testing.T, ctx *Context) {
		x := must(ctx.Empty(Int8, 1))
		for request := 0; request < 10; request++ {
			stream := must(ctx.NewStream())
			ok(stream.RecordUse(x))
			if len(x.memory.streams) != 2 || x.memory.streams[1] != stream {
				t.Fatal(x.memory.streams)
			}
			ok(stream.Close())
		}
		requireError(t, ctx.RecordUse(nil), ErrInvalidArgument, "nil")
	})
}
