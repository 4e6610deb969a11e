//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nsqio/go-nsq"
	"golang.org/x/sys/unix"

	"github.com/millrace/millrace/bench/chaos/internal/history"
	"github.com/millrace/millrace/bench/internal/raw"
	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
	"github.com/millrace/millrace/pkg/replication"
)

// A fault is one kind of trouble. Its inject function returns once the trouble
// is over.
type fault struct {
	name   string
	inject func(*trial, context.Context, step) error
	// needs, unless nil, says which variants can have it. Such a fault also needs
	// every node, so it never comes during a partition.
	needs func(variant) bool
}

var (
	sigkill   = &fault{name: "SIGKILL", inject: (*trial).kill}
	fullDisk  = &fault{name: "full disk", inject: (*trial).fillDisk}
	partition = &fault{name: "partition", inject: (*trial).split}

	faults = []*fault{
		sigkill,
		{name: "SIGSTOP", inject: (*trial).freeze},
		{name: "rolling restart", inject: (*trial).roll},
		{name: "lookupd loss", inject: (*trial).loseLookupds},
		fullDisk,
		{name: "scarce descriptors", inject: (*trial).starve},
		{name: "slow clients", inject: (*trial).dawdle},
		{name: "vanishing clients", inject: (*trial).vanish},
		partition,
		{name: "wiped disk", inject: (*trial).wipe, needs: isReplicated},
		{name: "frozen leader", inject: (*trial).freezeLeader, needs: isReplicated},
		{name: "drain", inject: (*trial).drainNode, needs: gossips},
	}
)

func isReplicated(v variant) bool { return v.replicated }

func gossips(v variant) bool { return !v.v1 }

// unusable returns why a run can't have the fault, or nil.
func (f *fault) unusable(s *settings) error {
	switch {
	case f == fullDisk:
		return s.powers.mount
	case f == partition && s.powers.network == nil && s.duration < partitionRun:
		return fmt.Errorf("-duration is under %v", partitionRun)
	case f == partition:
		return s.powers.network
	}
	return nil
}

// lapse starts a period in which a node may not get requeues into its files,
// and returns the function that ends it, after an extra time to catch up.
func (t *trial) lapse(node int, extra time.Duration) (end func()) {
	from := t.recorder.Now() - t.grace
	if t.partitioned && t.variant.replicated { // with two away nothing commits, until there is a leader again
		extra += electionTime
	}
	return func() { t.recorder.Lapse(history.Lapse{Node: node, From: from, To: t.recorder.Now() + extra}) }
}

// kill crashes a node. If harsh, it crashes again while it starts.
func (t *trial) kill(ctx context.Context, s step) error {
	node, end := t.nodes[s.node], t.lapse(s.node, 0)
	if err := node.alive(); err != nil {
		return err // the restart would hide it
	}
	node.Kill()
	end()
	ctxtime.Sleep(ctx, s.hold/2)
	if s.harsh {
		const usualStart = 50 * time.Millisecond
		brief, cancel := context.WithTimeout(ctx, s.calm%usualStart)
		defer cancel()
		end := t.lapse(s.node, 0)
		err := t.restart(brief, node)
		node.Kill()
		end()
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
	return t.restart(ctx, node)
}

// freeze suspends a node: if harsh, until its peers and clients give up on it.
func (t *trial) freeze(ctx context.Context, s step) error {
	defer t.lapse(s.node, t.grace)()
	if err := t.nodes[s.node].Freeze(); err != nil {
		return err
	}
	if s.harsh {
		s.hold *= 2
	}
	ctxtime.Sleep(ctx, s.hold)
	return t.nodes[s.node].Thaw()
}

// roll restarts each node cleanly, and if harsh each lookupd too.
func (t *trial) roll(ctx context.Context, s step) error {
	daemons := t.nodes
	if s.harsh {
		daemons = t.daemons()
	}
	if t.partitioned && t.variant.replicated { // a stop can cost another node its majority
		defer t.lapse(s.node, t.grace)()
	}
	for _, d := range daemons {
		if err := t.stop(ctx, d); err != nil {
			return err
		}
		if err := t.restart(ctx, d); err != nil {
			return err
		}
		ctxtime.Sleep(ctx, s.hold/time.Duration(len(daemons)))
	}
	return nil
}

// loseLookupds kills one lookupd. If harsh it kills all, and a node must start
// without them.
func (t *trial) loseLookupds(ctx context.Context, s step) error {
	lost := t.lookupds
	if !s.harsh {
		lost = lost[s.node%len(lost):][:1]
	}
	for _, d := range lost {
		d.Kill()
	}
	if s.harsh {
		if err := t.kill(ctx, step{node: s.node}); err != nil {
			return err
		}
	}
	ctxtime.Sleep(ctx, s.hold)
	for _, d := range lost {
		if err := t.restart(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// fillDisk takes a node's last byte, and whatever it frees. If harsh, the node
// is killed and must start on the full disk.
func (t *trial) fillDisk(ctx context.Context, s step) (err error) {
	defer t.lapse(s.node, recoveryTime+t.grace)()
	const rounds = 10
	var ballast string
	for round := range rounds {
		if ballast, err = fill(t.smallDisk); err != nil {
			return err
		}
		if s.harsh && round == rounds/2 {
			if err := t.kill(ctx, step{node: s.node}); err != nil {
				return err
			}
		}
		ctxtime.Sleep(ctx, s.hold/rounds)
	}
	return os.Remove(ballast)
}

// recoveryTime allows for a node's backoff after writes have failed.
const recoveryTime = 5 * time.Second

// starve lowers a node's limit on descriptors, and lets idle connections take
// the last ones. If harsh, it can open nothing even after closing something.
func (t *trial) starve(ctx context.Context, s step) error {
	defer t.lapse(s.node, recoveryTime+t.grace)()
	const spare = 8
	node := t.nodes[s.node]
	open, err := node.descriptors()
	if err != nil {
		return err
	}
	var usual unix.Rlimit
	if err := unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, nil, &usual); err != nil {
		return err
	}
	scarce := unix.Rlimit{Cur: uint64(open + spare), Max: usual.Max}
	if s.harsh {
		scarce.Cur = spare
	}
	if err := unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, &scarce, nil); err != nil {
		return err
	}
	var idle crowd
	defer idle.leave()
	if err := idle.gather(node.Addr(launch.TCP), 2*spare, magicV2); err != nil {
		return err
	}
	ctxtime.Sleep(ctx, s.hold)
	return unix.Prlimit(node.PID(), unix.RLIMIT_NOFILE, &usual, nil)
}

// dawdle joins every channel in use with a consumer that takes messages and never
// reads them, beside a producer that stops in the middle of a batch.
func (t *trial) dawdle(ctx context.Context, s step) error {
	addr := t.nodes[s.node].Addr(launch.TCP)
	var stuck crowd
	defer stuck.leave()
	var consumers []*raw.Conn
	defer func() {
		for _, conn := range consumers {
			conn.Close()
		}
	}()
	for _, stream := range t.variant.streams {
		if err := stuck.gather(addr, 1, t.tornBatch(s.node, stream.topic)); err != nil {
			return err
		}
		for _, c := range stream.channels {
			if c.unread || stream.topic == hoard.topic {
				continue
			}
			err := await(ctx, t.patience, func() error { // SUB fails while a topic's home has no leader
				conn, err := raw.Dial(addr, raw.Options{ReadBuffer: 4096})
				if err != nil {
					return err
				}
				consumers = append(consumers, conn)
				return conn.Subscribe(stream.topic, c.name, 100)
			})
			if err != nil {
				return err
			}
		}
	}
	ctxtime.Sleep(ctx, s.hold)
	return nil
}

// vanish has such clients come and go in quick succession.
func (t *trial) vanish(ctx context.Context, s step) error {
	const visits = 4
	for range visits {
		if err := t.dawdle(ctx, step{node: s.node, hold: s.hold / visits}); err != nil {
			return err
		}
	}
	return nil
}

// tornBatch returns the start of a connection, with an MPUB that lacks only its
// last byte.
func (t *trial) tornBatch(node int, topic string) string {
	first := t.recorder.Publish(history.Message{Node: node, Topic: topic, Outcome: history.Withheld}, maxBatch)
	command, _ := nsq.MultiPublish(topic, bodiesOf(first, maxBatch)) // it writes only to memory
	wire := bytes.NewBufferString(magicV2)
	_, _ = command.WriteTo(wire)
	return wire.String()[:wire.Len()-1]
}

// electionTime allows for a leader to notice that it is cut off.
const electionTime = 5 * time.Second

// split cuts a node and a lookupd off from the other daemons, and if harsh from
// the clients too.
func (t *trial) split(ctx context.Context, s step) error {
	if t.variant.replicated && len(t.nodes) > replication.Copies { // so the node will be replaced in its volume
		defer t.recorder.Depart(s.node)()
	}
	cut := t.lapse(s.node, electionTime)
	minority := []*daemon{t.nodes[s.node], t.lookupds[len(t.lookupds)-1]}
	for _, d := range t.daemons() {
		var peers []string
		for _, other := range t.daemons() {
			if slices.Contains(minority, d) != slices.Contains(minority, other) {
				peers = append(peers, other.host.ip)
			}
		}
		if s.harsh && slices.Contains(minority, d) {
			peers = append(peers, t.network.clientIP())
		}
		if err := d.host.block(peers); err != nil {
			return err
		}
	}
	end := time.Now().Add(s.hold)
	t.partitioned = true
	if t.variant.replicated {
		cut()
	}
	if s.harsh || t.variant.replicated {
		t.reachable--
	}
	if err := t.follow(ctx, s.during); err != nil {
		return err
	}
	ctxtime.Sleep(ctx, time.Until(end))
	// V1 takes minutes to give up on a silent node, and gossip seconds.
	if !t.variant.v1 {
		if err := await(ctx, t.patience, func() error { return t.lookupds[0].lists(ctx, len(t.nodes)-1) }); err != nil {
			return fmt.Errorf("no node was cut off %w", err)
		}
	}
	t.partitioned, t.reachable = false, len(t.nodes)
	for _, d := range t.daemons() {
		if err := d.host.unblock(); err != nil {
			return err
		}
	}
	return nil
}
