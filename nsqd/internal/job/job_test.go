package job

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestJobRuns(t *testing.T) {
	const s = time.Second
	for _, tc := range []struct {
		name        string
		asked, want []time.Duration
		failures    int
	}{
		{name: "never unless asked"},
		{name: "once, at the earliest time", asked: []time.Duration{3 * s, s, 2 * s}, want: []time.Duration{s}},
		{name: "after a rest if it fails", asked: []time.Duration{0}, failures: 2, want: []time.Duration{0, RetryDelay, 2 * RetryDelay}},
		{name: "not after its end", asked: []time.Duration{time.Hour}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var j Job
				var ran []time.Duration
				start, reported := time.Now(), 0
				jobs := NewScheduler(NewClock(time.Now), func(error) { reported++ })
				j.Init(jobs, func() error {
					if ran = append(ran, time.Since(start)); len(ran) <= tc.failures {
						return errors.New("failed")
					}
					return nil
				})
				for _, d := range tc.asked {
					j.Within(d)
				}
				jobs.Start()
				time.Sleep(time.Minute)
				j.End()
				time.Sleep(2 * time.Hour)
				jobs.Stop()
				if !slices.Equal(ran, tc.want) || reported != tc.failures {
					t.Errorf("ran at %v with %d reports, want %v with %d", ran, reported, tc.want, tc.failures)
				}
			})
		})
	}
}

func TestDiskJobsAndEachShareOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		jobs, gate := NewScheduler(NewClock(time.Now), nil), make(chan struct{})
		work := func(int) error { started.Add(1); <-gate; return nil }
		all := make([]Job, 2*MaxDiskJobs)
		for i := range all {
			all[i].InitDisk(jobs, func() error { return Each(jobs, []int{1, 2, 3}, work) })
			all[i].Within(0)
		}
		jobs.Start()
		if time.Sleep(time.Second); started.Load() != MaxDiskJobs {
			t.Errorf("%d run at once, want %d", started.Load(), MaxDiskJobs)
		}
		close(gate)
		if time.Sleep(time.Second); int(started.Load()) != 3*len(all) {
			t.Errorf("%d ran, want %d", started.Load(), 3*len(all))
		}
	})
}
