package main

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"time"

	"github.com/millrace/millrace/bench/internal/report"
)

// diskLimit measures the rate at which the bare disk takes f's messages. It
// appends the bodies that all publishers can have unanswered at once to one
// file, syncs that, and repeats for a second. Like the brokers' rates, this one
// counts a message once for each channel.
func (f flow) diskLimit(t *trial) ([]report.Sample, error) {
	file, err := os.Create(filepath.Join(t.dir, "bodies"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	perSync := f.publishers * f.batch
	bodies := make([]byte, perSync*f.size)
	rand.Read(bodies)

	synced, began := 0, time.Now()
	for ; synced == 0 || time.Since(began) < t.span(time.Second); synced += perSync {
		if _, err := file.Write(bodies); err != nil {
			return nil, err
		}
		if err := file.Sync(); err != nil {
			return nil, err
		}
	}
	return []report.Sample{{Value: float64(synced*f.channels) / time.Since(began).Seconds()}}, nil
}
