package field

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// idle matches a channel that has nothing left to deliver.
var idle = rig.Object{"depth": 0, "in_flight_count": 0, "deferred_count": 0}

// timed logs how long f took.
func timed(t *testing.T, what string, f func()) {
	t.Helper()
	start := time.Now()
	f()
	t.Logf("%s: %v", what, time.Since(start).Round(time.Millisecond))
}

// padded returns n different bodies of at least size bytes.
func padded(n, size int) []string {
	bodies := rig.Bodies(n)
	for i := range bodies {
		bodies[i] += strings.Repeat(".", size)
	}
	return bodies
}
