package simulation

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/ledger"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/replication"
)

const (
	// patience is far more than a cluster without faults needs for anything.
	patience = 40 * time.Second
	// quickScrub is for a node whose damage is to be found now.
	quickScrub = time.Second
	// A frame of a ledger is a head and marks, as docs/storage-journals.md says.
	ledgerHeadBytes, ledgerMarkBytes = 16, 37
)

// eventually reports whether check has come to return nil.
func (c *cluster) eventually(check func() error) bool {
	for deadline := time.Now().Add(patience); len(c.violations) == 0; c.sleep(130 * time.Millisecond) {
		if err := check(); err == nil {
			return true
		} else if time.Now().After(deadline) {
			c.violatef("%v", err)
		}
	}
	return false
}

// awaitRest returns when nothing more happens until time passes.
func (c *cluster) awaitRest() { c.unlocked(synctest.Wait) }

// A copyStatus is a volume as one of its members sees it.
type copyStatus struct {
	replica.Status
	process *process
}

func (c *cluster) copies() map[replica.ID][]copyStatus {
	copies := map[replica.ID][]copyStatus{}
	for _, p := range c.running() {
		for _, v := range p.Replicas().Volumes() {
			copies[v.ID] = append(copies[v.ID], copyStatus{v, p})
		}
	}
	return copies
}

// checkWhole expects three copies of each volume and no more, all in step, and
// its founder to lead it.
func (c *cluster) checkWhole() error {
	for id, copies := range c.copies() {
		if len(copies) == replication.Copies && !slices.ContainsFunc(copies, func(s copyStatus) bool {
			return !s.Whole() || s.Founder != "" && s.Leader != s.Founder
		}) {
			continue
		}
		var views strings.Builder
		for _, s := range copies {
			fmt.Fprintf(&views, "\n%s: %+v", s.process.id, s.Status)
		}
		return fmt.Errorf("volume %s does not become whole:%s", id, &views)
	}
	return nil
}

// settle waits until the cluster can lose a disk again. It must be free of faults.
func (c *cluster) settle() bool {
	for _, m := range c.machines {
		if m.damaged {
			// Some files are read only at a start.
			c.stop(m)
			c.start(m, quickScrub)
			c.eventually(c.checkWhole)
			c.sleep(quickScrub + quickScrub/4)
			m.damaged = false
		}
	}
	return c.eventually(c.checkWhole)
}

// checkLevel expects all copies of each volume to be at one index.
func (c *cluster) checkLevel() error {
	c.awaitRest()
	for id, copies := range c.copies() {
		if slices.ContainsFunc(copies, func(s copyStatus) bool { return s.Applied != copies[0].Applied }) {
			return fmt.Errorf("the copies of volume %s never reach the same index", id)
		}
	}
	return c.checkWhole()
}

// compareCopies stops the nodes where they are, and expects the stores of a volume to agree.
func (c *cluster) compareCopies() {
	c.notef("all stop, for their copies to be compared")
	volumes, running := c.copies(), c.running()
	for _, p := range running {
		p.member.Vanish()
	}
	disks := map[*process]vfs.FS{}
	for _, p := range running {
		if err := c.call(p, p.closeAlone); err != nil {
			c.violatef("%s does not stop cleanly: %v", p.id, err)
		}
		p.end(killed)
		disks[p] = p.fs.Kill()
	}
	for id, copies := range volumes {
		var first []string
		for i, s := range copies {
			contents, err := readStore(disks[s.process], path.Join(dataDir, replica.VolumesDir, string(id), replica.StoreDir), c.neverReplayed)
			if err != nil {
				c.violatef("the copy of volume %s on %s: %v", id, s.process.id, err)
			} else if c.seen["copies compared"]++; i == 0 {
				first = contents
			} else if !slices.Equal(first, contents) {
				c.violatef("at index %d of volume %s, only %s has\n%.2000s\nand only %s has\n%.2000s", s.Applied, id,
					copies[0].process.id, missingFrom(contents, first), s.process.id, missingFrom(first, contents))
			}
		}
	}
}

func missingFrom(some, all []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) }), "\n")
}

// readStore describes all that a store has, in a form that does not depend on its files.
func readStore(fs vfs.FS, dir string, withExpired bool) (lines []string, err error) {
	logger, damaged := slog.New(slog.DiscardHandler), false
	jobs := job.NewScheduler(job.NewClock(time.Now), func(error) {})
	jobs.Stop() // or one that falls due would wait for its start for ever
	s, err := store.Open(store.Config{
		FS: fs, Dir: dir, SegmentBytes: math.MaxInt32, Logger: logger, Budget: &ledger.Budget{Max: math.MaxInt32},
		Cache: diskqueue.NewCache(diskqueue.CacheOptions{Bytes: 1 << 20, Logger: logger}),
		Jobs:  jobs, OnDamage: func() { damaged = true },
	})
	if err != nil {
		return nil, err
	}
	defer s.Discard()
	for _, t := range s.Topics() {
		add := func(format string, args ...any) { lines = append(lines, t.Name()+": "+fmt.Sprintf(format, args...)) }
		addOp := func(o op.Op) error { add("%T %x", o, op.Encode(nil, "", o)); return nil }
		reader := t.Log().NewReader()
		for first, end := range t.Holding().Seqs.All() {
			for seq := first; seq < end && err == nil; seq++ {
				var m *diskqueue.Message
				if m, err = reader.Get(seq); err == nil {
					add("message %d, id %v, time %d, tags %x, cancelled %t: %s", seq, t.Log().ID(seq), m.Time, m.Tags, t.Cancelled(seq), m.Body)
				}
			}
		}
		reader.Release()
		if t.Name() == lossy.topic && !withExpired {
			// A replay can leave ids that are past their window, and so unused, for the next Expire.
			t.Ledger().Expire(ledger.Cutoffs{IDs: time.Now().Add(-lossyDedupWindow).UnixNano()})
		}
		state, stateErr := t.ExportState(nil)
		for _, o := range state {
			switch o := o.(type) {
			case op.Restore: // ranges of ids, of which a copy may have started unused ones
			case op.RestoreMarks: // their order depends on when the ledger was last loaded
				for mark := range slices.Chunk(o.Frame[min(len(o.Frame), ledgerHeadBytes):], ledgerMarkBytes) {
					add("mark %x", mark)
				}
			case op.Cancel: // when it forgets those of freed messages depends on its restarts
				if o.Erase {
					_ = addOp(o)
				}
			default:
				_ = addOp(o)
			}
		}
		if err = errors.Join(err, stateErr, t.ExportStaged(addOp)); err != nil {
			return nil, err
		}
	}
	if damaged {
		return nil, errors.New("it is damaged")
	}
	slices.Sort(lines)
	return lines, nil
}

// checkAlarms expects no copy to have been taken for lost or damaged on a disk that
// came to no harm. Repair would hide that, until it befell two copies at once.
func (c *cluster) checkAlarms() {
	// On a full disk a removed copy deletes its log first, and so is lost after a crash.
	deleting := map[[2]string]bool{} // by node and volume
	for line := range strings.Lines(c.log.String()) {
		_, rest, ok := strings.Cut(line, " volume=")
		if !ok {
			continue
		}
		node := strings.Fields(line)[1]
		switch seat := [2]string{node, strings.Fields(rest)[0]}; {
		case strings.Contains(line, "deleting this copy"):
			deleting[seat] = true
		case strings.Contains(line, "this node has been given a copy"):
			delete(deleting, seat)
		case c.harmed[node] || deleting[seat] || strings.Contains(line, "has replaced it"):
		case strings.Contains(line, "this copy is damaged") || strings.Contains(line, "this copy stops voting"):
			c.violatef("with a sound disk: %s", line)
		}
	}
}

// audit ends the traffic, and holds what the cluster has to the history.
func (c *cluster) audit() {
	defer c.checkAlarms()
	c.stopClients()
	if !c.settle() || !c.eventually(c.checkLevel) {
		return
	}
	c.compareCopies()
	for _, m := range c.machines {
		c.start(m, 0)
	}
	if !c.eventually(c.checkWhole) {
		return
	}
	c.notef("the audit drains the channels")
	for _, b := range c.batches {
		if b.dedup+b.token != "" {
			c.followUp(b, false)
		}
	}
	subscribers := map[*process]*subscriber{}
	for _, p := range c.running() {
		subscribers[p] = c.newSubscriber(all)
	}
	c.eventually(func() error {
		for p, s := range subscribers {
			s.drain(p)
		}
		return errors.Join(c.checkNothingLost(), c.checkEmpty())
	})
}

// drain finishes all that a node has, and checks the due times of what would not come by itself.
func (s *subscriber) drain(p *process) {
	if led, _ := p.tenure(); len(led) == 0 {
		return
	}
	for _, r := range []route{mail, unread, deadLetters, payments, inTurn, capped, lossy} {
		k := s.connect(p, r)
		for more := k != nil; more; {
			deliveries := s.receive(k)
			for _, d := range deliveries {
				s.finish(k, d)
			}
			more = len(deliveries) > 0
		}
		if k != nil && r.topic == mail.topic {
			s.cancelDeferred(k)
		}
	}
}

func (c *cluster) cancelDeferred(k *connection) {
	var deferred []broker.Peeked
	_ = c.onChannel(k, func(ch *node.Channel) (err error) { // what is left is missed
		deferred, err = ch.Peek(broker.Deferred, all, nil)
		return err
	})
	var ids []protocol.ID
	for _, m := range deferred {
		if time.Until(m.Until) < longDelay/2 {
			continue
		}
		d, ok := c.check(k.route, m.Message, m.Until)
		if !ok {
			continue
		}
		if from := c.origins[d.batch]; m.Until.Sub(d.batch.due) > from.answered.Sub(from.sent)+time.Millisecond {
			c.violatef("%s has %s due %v late", k.route, d.name, m.Until.Sub(d.batch.due))
		}
		c.seen["due times checked"]++
		d.waived, ids = true, append(ids, d.id)
	}
	if len(ids) > 0 {
		_ = c.onChannel(k, func(ch *node.Channel) error { // the next round finds them again
			_, err := ch.Finish(broker.FinishOptions{IDs: ids, Undelivered: true})
			return err
		})
	}
}

func (c *cluster) checkNothingLost() error {
	var lost []string
	c.claims(func(m *message, r route, claim *claim) {
		from := c.origins[m.batch]
		if !claim.waived && (m.batch.stored.made() || m.batch.prepared.made() && from.volume != "") {
			lost = append(lost, fmt.Sprintf("%s has lost %s, sent to volume %q at %s", r, m.name, from.volume, from.sent.Format(logTime)))
		}
	})
	if len(lost) > 0 {
		return fmt.Errorf("%s; %d in all", lost[0], len(lost))
	}
	return nil
}

// checkEmpty expects no message to be left, which could be one that was refused.
func (c *cluster) checkEmpty() error {
	for _, p := range c.running() {
		for _, t := range p.Stats(broker.StatsFilter{}) {
			left := t.Depth
			for _, ch := range t.Channels {
				left += ch.Depth + ch.InFlight + ch.Deferred
			}
			if left > 0 {
				return fmt.Errorf("%s still has messages: %+v", p.id, t)
			}
		}
	}
	return c.checkWhole()
}
