// Package drain empties a node, so that it can be taken away: it refuses
// publishes, keeps delivering, and may hand what waits to its peers.
//
// Invariants:
//   - A drain is on disk before it is acknowledged, and stays there until it is
//     cancelled, or the node has stopped serving and is still empty.
//   - A message leaves the node only after a peer has made it durable. If the
//     peer's answer is lost, the message is repeated.
package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/drainstate"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/cluster"
)

const (
	// A draining node looks at what is left every pollEvery, and after a failed
	// handover rests for retryAfter, during which it only delivers.
	pollEvery  = 200 * time.Millisecond
	retryAfter = 2 * time.Second
	// emptyPolls is how many looks in a row must find nothing. One could miss a
	// message on its way between two topics.
	emptyPolls = 2
)

// A Cluster is what a drain needs of a [cluster.Member].
type Cluster interface {
	Members() []cluster.Peer
	SetDraining(bool)
	Call(ctx context.Context, member, service string, request []byte) ([]byte, error)
	HandleCalls(service string, h cluster.CallHandler)
}

// Options configures a Drainer.
type Options struct {
	FS      vfs.FS
	Dir     string
	Logger  *slog.Logger
	Broker  *node.Node
	Cluster Cluster
}

// A Drainer runs the drains of one node. It is safe for concurrent use.
type Drainer struct {
	o       Options
	path    string
	changed chan struct{} // wakes Run

	mu        sync.Mutex
	draining  bool
	options   drainstate.Options
	moved     int
	failure   error              // of the last handover
	interrupt context.CancelFunc // ends the work done under the present options
	exiting   bool
}

// New resumes the drain that the last run left, if any, and from then on takes
// what draining peers hand over. Call it before clients are let in.
func New(o Options) (*Drainer, error) {
	d := &Drainer{o: o, path: filepath.Join(o.Dir, drainstate.FileName), changed: make(chan struct{}, 1), interrupt: func() {}}
	data, err := vfs.ReadFile(o.FS, d.path)
	if err == nil {
		var saved drainstate.Options
		if err := json.Unmarshal(data, &saved); err != nil {
			o.Logger.Error("the drain's options are damaged: it goes on with no handover and no exit", "file", d.path, "error", err)
			saved = drainstate.Options{}
		}
		d.setLocked(true, saved)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the drain's state: %w", err)
	}
	o.Cluster.HandleCalls(service, newReceiver(o.Broker).receive)
	return d, nil
}

// Start begins a drain, or changes the options of the one under way.
func (d *Drainer) Start(options drainstate.Options) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exiting {
		return broker.ErrClosed
	}
	data, _ := json.Marshal(options) // booleans always encode
	if err := vfs.WriteFile(d.o.FS, d.path, data); err != nil {
		return fmt.Errorf("save the drain: %w", err)
	}
	d.setLocked(true, options)
	return nil
}

// Cancel ends the drain, if there is one. What has been handed over stays there.
func (d *Drainer) Cancel() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exiting {
		return broker.ErrClosed
	} else if !d.draining {
		return nil
	}
	if err := d.forget(); err != nil {
		return err
	}
	d.setLocked(false, drainstate.Options{})
	return nil
}

func (d *Drainer) forget() error {
	err := d.o.FS.Remove(d.path)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = d.o.FS.SyncDir(d.o.Dir)
	}
	if err != nil {
		return fmt.Errorf("end the drain: %w", err)
	}
	return nil
}

func (d *Drainer) setLocked(draining bool, options drainstate.Options) {
	if draining == d.draining && options == d.options {
		return
	}
	if draining != d.draining {
		d.moved = 0
	}
	d.draining, d.options, d.failure = draining, options, nil
	d.o.Broker.SetDraining(draining)
	d.o.Cluster.SetDraining(draining)
	d.interrupt()
	select {
	case d.changed <- struct{}{}:
	default:
	}
	if draining {
		d.o.Logger.Info("draining: publishes are refused", "handover", options.Handover, "exit", options.Exit)
	} else {
		d.o.Logger.Info("the drain is cancelled")
	}
}

// Run works on any drain until ctx is done, or until one has emptied the node
// and asks for an exit. The caller then stops serving, and calls Conclude.
func (d *Drainer) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.changed:
			if d.work(ctx) {
				return
			}
		}
	}
}

// work drains until the options change, and reports whether to exit.
func (d *Drainer) work(ctx context.Context) (exit bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d.mu.Lock()
	draining, options := d.draining, d.options
	d.interrupt = cancel
	d.mu.Unlock()
	if !draining {
		return false
	}
	for empty := 0; ; {
		rest := pollEvery
		if options.Handover && d.handOver(ctx) != nil {
			rest = retryAfter
		}
		if empty++; len(d.Status().Blockers) > 0 {
			empty = 0
		}
		if empty == emptyPolls && d.emptied(ctx) {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(rest):
		}
	}
}

// emptied reports whether to exit. From then on the drain cannot be changed.
func (d *Drainer) emptied(ctx context.Context) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	d.o.Logger.Info("drained: the node is empty", "moved", d.moved, "exit", d.options.Exit)
	d.exiting = d.options.Exit
	return d.exiting
}

// Conclude ends a drain that asked for an exit, so that the next start is an
// ordinary one. Call it when no client is left, before the broker closes. It
// fails if a publish that was already under way has made the node non-empty.
func (d *Drainer) Conclude() error {
	d.mu.Lock()
	exiting := d.exiting
	d.mu.Unlock()
	if !exiting {
		return nil
	}
	if len(d.Status().Blockers) > 0 {
		return errors.New("messages arrived as the drain ended: start nsqd again to finish it")
	}
	return d.forget()
}
