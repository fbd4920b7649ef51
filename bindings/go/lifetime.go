package serrate

import "sync/atomic"

// lifetime puts off freeing a resource until it is closed and no call uses it. Exactly one release or close returns
// true, and its caller frees the resource.
type lifetime struct {
	state atomic.Int64 // oneUser for each user, plus closedBit.
}

const (
	closedBit = 1
	oneUser   = 2
)

func (l *lifetime) acquire() bool {
	_, wasOpen := l.addIfOpen(oneUser)
	return wasOpen
}

// retain is acquire for a resource that may be closed already, as long as another user still keeps it.
func (l *lifetime) retain() bool {
	for state := l.state.Load(); state != closedBit; state = l.state.Load() {
		if l.state.CompareAndSwap(state, state+oneUser) {
			return true
		}
	}
	return false
}

func (l *lifetime) release() (isLast bool) { return l.state.Add(-oneUser) == closedBit }

func (l *lifetime) close() (isLast bool) {
	state, wasOpen := l.addIfOpen(closedBit)
	return wasOpen && state == closedBit
}

func (l *lifetime) isClosed() bool { return l.state.Load()&closedBit != 0 }

func (l *lifetime) addIfOpen(amount int64) (state int64, wasOpen bool) {
	for {
		state = l.state.Load()
		if state&closedBit != 0 {
			return state, false
		}
		if l.state.CompareAndSwap(state, state+amount) {
			return state + amount, true
		}
	}
}
