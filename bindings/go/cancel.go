package serrate

import (
	"context"
	"sync/atomic"
)

// watch gives the flag by which the library sees that until is done. Call stop once the flag is no longer read.
func watch(until context.Context) (cancel *int32, stop func()) {
	if until.Done() == nil {
		return nil, func() {}
	}
	cancel, finished := new(int32), make(chan struct{})
	*cancel = flag(until.Err() != nil)
	go func() {
		select {
		case <-until.Done():
			atomic.StoreInt32(cancel, 1)
		case <-finished:
		}
	}()
	return cancel, func() { close(finished) }
}
