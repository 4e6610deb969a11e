package volume

import "sync/atomic"

// A group is the publishes that share one fsync.
type group struct {
	ops     []byte      // their copies, if that is the write-ahead log's
	claimed atomic.Bool // by the waiter who commits it
	done    chan struct{}
	err     error
}

func newGroup(ops []byte) *group { return &group{ops: ops, done: make(chan struct{})} }

// once has its first caller run commit, and gives the result to all.
func (g *group) once(commit func() error) error {
	if g.claimed.Swap(true) {
		<-g.done
		return g.err
	}
	defer close(g.done)
	g.err = commit()
	return g.err
}
