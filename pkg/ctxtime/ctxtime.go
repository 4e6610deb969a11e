// Package ctxtime has a sleep that a context cuts short. It is not a public API.
package ctxtime

import (
	"context"
	"time"
)

// Sleep waits until d has passed or ctx has ended, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
