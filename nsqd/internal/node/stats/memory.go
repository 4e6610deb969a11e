package stats

import (
	"math"
	"runtime"
	"slices"
)

// Memory describes the Go runtime's heap and collector.
type Memory struct {
	HeapObjects       uint64 `json:"heap_objects"`
	HeapIdleBytes     uint64 `json:"heap_idle_bytes"`
	HeapInUseBytes    uint64 `json:"heap_in_use_bytes"`
	HeapReleasedBytes uint64 `json:"heap_released_bytes"`
	GCPauseUsec100    uint64 `json:"gc_pause_usec_100"`
	GCPauseUsec99     uint64 `json:"gc_pause_usec_99"`
	GCPauseUsec95     uint64 `json:"gc_pause_usec_95"`
	NextGCBytes       uint64 `json:"next_gc_bytes"`
	GCTotalRuns       uint64 `json:"gc_total_runs"`
}

// A Gauge is a figure that can fall as well as rise, under its JSON key.
type Gauge struct {
	Key   string
	Value uint64
}

// Gauges returns every figure but GCTotalRuns, which is a counter.
func (m *Memory) Gauges() []Gauge {
	return []Gauge{
		{"heap_objects", m.HeapObjects},
		{"heap_idle_bytes", m.HeapIdleBytes},
		{"heap_in_use_bytes", m.HeapInUseBytes},
		{"heap_released_bytes", m.HeapReleasedBytes},
		{"gc_pause_usec_100", m.GCPauseUsec100},
		{"gc_pause_usec_99", m.GCPauseUsec99},
		{"gc_pause_usec_95", m.GCPauseUsec95},
		{"next_gc_bytes", m.NextGCBytes},
	}
}

func readMemory() *Memory {
	var ms runtime.MemStats
	runtime.ReadMemStats(&ms)
	pauses := ms.PauseNs[:min(int(ms.NumGC), len(ms.PauseNs))]
	slices.Sort(pauses)
	pauseUsec := func(q float64) uint64 {
		if len(pauses) == 0 {
			return 0
		}
		return pauses[int(math.Ceil(q*float64(len(pauses))))-1] / 1000
	}
	return &Memory{
		HeapObjects:       ms.HeapObjects,
		HeapIdleBytes:     ms.HeapIdle,
		HeapInUseBytes:    ms.HeapInuse,
		HeapReleasedBytes: ms.HeapReleased,
		GCPauseUsec100:    pauseUsec(1),
		GCPauseUsec99:     pauseUsec(0.99),
		GCPauseUsec95:     pauseUsec(0.95),
		NextGCBytes:       ms.NextGC,
		GCTotalRuns:       uint64(ms.NumGC),
	}
}
