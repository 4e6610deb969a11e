// Package drain empties a node, so that it can be taken away: it refuses
// publishes, keeps delivering, and may hand its volumes to its peers. Package
// replica moves those of three copies. One of a single copy is copied while it is
// served, frozen for the last step, and then adopted by the peer.
//
// Invariants:
//   - A drain is on disk before it is acknowledged, and stays there until it is
//     cancelled, or the node has stopped serving and is still empty.
//   - A volume is deleted only after a peer has said that it has adopted it, durably.
//   - A volume that a peer may have adopted is not served, after a restart either,
//     until that peer says that it has not, or the drain is cancelled.
package drain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/drainstate"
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
	ID() cluster.MemberID
	Hosts() []cluster.Host
	SetDraining(bool)
	Dial(ctx context.Context, member cluster.MemberID, service string) (net.Conn, error)
	Handle(service string, h func(conn net.Conn, from cluster.MemberID))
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
	sender  sender

	// mu is held while a cancel waits for the sender.
	mu        job.Mutex
	draining  bool
	options   drainstate.Options
	interrupt context.CancelFunc // ends the work done under the present options
	exiting   bool
}

// New resumes the drain that the last run left, if any, and from then on takes
// what draining peers hand over. Call it before clients are let in.
func New(o Options) (*Drainer, error) {
	d := &Drainer{o: o, path: filepath.Join(o.Dir, drainstate.FileName), changed: make(chan struct{}, 1), interrupt: func() {}}
	d.sender.Options, d.sender.failures = o, make(map[cluster.MemberID]int)
	d.sender.commits = commitFile{o.FS, filepath.Join(o.Dir, drainstate.CommitFileName)}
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
	if err := d.sender.resume(d.draining); err != nil {
		return nil, fmt.Errorf("read the handover's state: %w", err)
	}
	if err := o.Broker.Adopted().Tidy(); err != nil {
		o.Logger.Warn("could not delete what is left of a handover", "error", err)
	}
	r := &receiver{node: o.Broker, logger: o.Logger, arrivals: make(map[string]*arrival)}
	o.Cluster.Handle(service, r.accept)
	o.Cluster.HandleCalls(shipmentService, refuseShipment)
	return d, nil
}

// Start begins a drain, or changes the options of the one under way.
func (d *Drainer) Start(options drainstate.Options) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.exiting {
		return broker.ErrClosed
	}
	data, _ := json.Marshal(options) // these always encode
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
	d.restartLocked()
	if err := d.sender.abandon(); err != nil {
		return fmt.Errorf("end the handover: %w", err)
	}
	if err := d.forget(); err != nil {
		return err
	}
	d.setLocked(false, drainstate.Options{})
	return nil
}

func (d *Drainer) forget() error {
	if err := remove(d.o.FS, d.path); err != nil {
		return fmt.Errorf("end the drain: %w", err)
	}
	return nil
}

func (d *Drainer) setLocked(draining bool, options drainstate.Options) {
	if draining == d.draining && options == d.options {
		return
	}
	d.draining, d.options = draining, options
	d.o.Broker.SetDraining(draining)
	d.o.Cluster.SetDraining(draining)
	if host := d.o.Broker.Replicas(); host != nil {
		host.SetLeaving(options.Handover)
	}
	d.restartLocked()
	if draining {
		d.o.Logger.Info("draining: publishes are refused", "handover", options.Handover, "exit", options.Exit)
	} else {
		d.o.Logger.Info("the drain is cancelled")
	}
}

// restartLocked ends the work under way, and has Run begin again.
func (d *Drainer) restartLocked() {
	d.interrupt()
	select {
	case d.changed <- struct{}{}:
	default:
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
	var emptyAt time.Time
	for empty := 0; ; {
		rest := d.sender.work(ctx, options.Handover)
		status := d.Status()
		if empty++; len(status.Blockers) > 0 {
			empty = 0
		}
		if empty == emptyPolls {
			emptyAt = time.Now()
			d.o.Logger.Info("drained: the node is empty", "moved", status.Moved, "exit", options.Exit)
			for _, note := range status.Notes {
				d.o.Logger.Warn(note)
			}
		}
		if empty >= emptyPolls && options.Exit && time.Since(emptyAt) >= options.ExitAfter && d.beginExit(ctx) {
			return true
		}
		if !ctxtime.Sleep(ctx, rest) {
			return false
		}
	}
}

// beginExit reports false if the options have changed. After true, they cannot.
func (d *Drainer) beginExit(ctx context.Context) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.exiting = ctx.Err() == nil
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
	if left, _ := Blockers(d.o.Broker.Stats(broker.StatsFilter{})); len(left) > 0 {
		return errors.New("messages arrived as the drain ended: start nsqd again to finish it")
	}
	return d.forget()
}
