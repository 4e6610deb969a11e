package cluster

import "context"

// send reports whether it sent v before ctx ended.
func send[T any](ctx context.Context, ch chan<- T, v T) bool {
	select {
	case ch <- v:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// notify wakes the reader of a channel of capacity 1, without waiting.
func notify(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
