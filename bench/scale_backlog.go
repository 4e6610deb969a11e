package main

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/millrace/millrace/bench/internal/procfs"
	"github.com/millrace/millrace/bench/internal/report"
	"github.com/millrace/millrace/pkg/launch"
)

// The drain rate of every backlog is the median of drainSamples stretches that
// together cover its first gigabyte.
const (
	gigabyte     = 1e9
	drainSamples = 10
)

type backlogFigures struct{ peak, restart, drainRate float64 }

// largeBacklogs checks that memory, restart and drain rate do not depend on the size of a backlog.
func largeBacklogs(ctx context.Context, s *suite) (checks []report.Check, err error) {
	var all []backlogFigures
	for _, size := range []int{gigabyte, 10 * gigabyte} {
		f := backlogged.with(func(f *flow) { f.messages = size / f.size })
		got, err := attempt(ctx, s, millrace, scaleCaseTimeout, f.crashWithBacklog)
		if err != nil {
			return checks, err
		}
		all = append(all, got)
		label := report.Bytes.Format(float64(s.count(size))) + ": "
		checks = append(checks,
			report.Check{Measure: label + "peak memory", Value: got.peak, Unit: report.Bytes, Max: 100e6},
			report.Check{Measure: label + "restart after kill -9", Value: got.restart, Unit: report.Seconds, Max: 2},
			report.Check{Measure: label + "drain rate", Value: got.drainRate, Unit: report.PerSecond})
	}
	return append(checks,
		report.Check{Measure: "peak memory, larger to smaller", Value: all[1].peak / all[0].peak, Unit: report.Times, Max: 1.2},
		report.Check{Measure: "drain rate, larger to smaller", Value: all[1].drainRate / all[0].drainRate, Unit: report.Times, Min: 0.8}), nil
}

// crashWithBacklog fills a channel, kills and restarts the broker, and drains the channel.
func (f flow) crashWithBacklog(t *trial) (got backlogFigures, err error) {
	n, err := t.startNSQD(launch.Config{})
	if err != nil {
		return got, err
	}
	r, err := f.rig(t, n, n.raw())
	if err != nil {
		return got, err
	}
	filled, err := measure(n, r.fill)
	if err != nil {
		return got, err
	}
	if got.restart, err = n.crash(backlog{waiting: r.total}); err != nil {
		return got, err
	}
	// Half as much again covers the broker's framing and its reading ahead.
	if err := warm(t.dir, int64(t.count(gigabyte*3/2))); err != nil {
		return got, err
	}
	if err := r.subscribe(r.topicNames); err != nil {
		return got, err
	}
	stretch := t.count(gigabyte/f.size) / drainSamples
	rates := make([]float64, drainSamples)
	for i := range rates {
		began := time.Now()
		if _, err := r.receive((i + 1) * stretch); err != nil {
			return got, err
		}
		rates[i] = float64(stretch) / time.Since(began).Seconds()
	}
	got.drainRate = report.Summarize(rates).Median
	if _, err := r.receive(r.total); err != nil {
		return got, err
	}
	peak, err := procfs.Peak(n.PID())
	got.peak = max(filled.Peak, float64(peak))
	return got, errors.Join(err, r.settle())
}

// warm syncs every file under dir, so that no writeback competes with what
// follows, and reads the oldest size bytes into the page cache.
func warm(dir string, size int64) error {
	type file struct {
		path    string
		written time.Time
	}
	var files []file
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			files = append(files, file{path, info.ModTime()})
		}
		return unlessGone(err)
	})
	if err != nil {
		return err
	}
	slices.SortFunc(files, func(a, b file) int { return a.written.Compare(b.written) })
	for _, each := range files {
		f, err := os.Open(each.path)
		if err == nil {
			var read int64
			read, err = io.Copy(io.Discard, io.LimitReader(f, size))
			size -= read
			err = errors.Join(err, f.Sync(), f.Close())
		}
		if unlessGone(err) != nil {
			return err
		}
	}
	return nil
}

// unlessGone forgives the loss of a file, which a running broker may rename or remove.
func unlessGone(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
