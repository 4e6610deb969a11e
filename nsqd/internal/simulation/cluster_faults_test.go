package simulation

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
)

// A trap ends processes at an exact point: once some process has made a kind
// of file operation, or has logged some text, so many times.
type trap struct {
	event  string
	left   atomic.Int64
	spring func(*process)
	sprung chan struct{}
}

func (t *trap) see(p *process, event string) {
	if t != nil && !p.ended.Load() && strings.Contains(event, t.event) && t.left.Add(-1) == 0 {
		t.spring(p)
		close(t.sprung)
	}
}

// A reach says whom a trap ends.
type reach string

const (
	itself   reach = "itself" // the process that has set it off
	others   reach = "the others"
	everyone reach = "everyone"
)

// setTrap arms a trap. Its await reports whether it was sprung in time, and disarms it.
func (c *cluster) setTrap(event string, nth int, whom reach, how ending) (await func(time.Duration) bool) {
	running := c.running()
	t := &trap{event: event, sprung: make(chan struct{}), spring: func(culprit *process) {
		c.notef("%s sets off the trap at %q, which ends %s", culprit.id, event, whom)
		if whom != others {
			culprit.end(how)
		}
		for _, p := range running {
			if whom != itself && p != culprit {
				p.end(how)
			}
		}
	}}
	t.left.Store(int64(nth))
	c.trap.Store(t)
	return func(patience time.Duration) (sprung bool) {
		defer c.trap.Store(nil)
		c.unlocked(func() {
			select {
			case <-t.sprung:
				sprung = true
			case <-time.After(patience):
			}
		})
		return sprung
	}
}

// changeSteps has what the nodes log at each step of replacing a member.
var changeSteps = []string{
	"change=ConfChangeAddLearnerNode", "has been given a copy", "has been filled",
	"change=ConfChangeAddNode", "change=ConfChangeRemoveNode",
}

func (c *cluster) anyMachine() *machine { return oneOf(c.rng, c.machines...) }
func (c *cluster) anyEnding() ending    { return oneOf(c.rng, killed, powerCut, powerCut) }
func (c *cluster) anyReach() reach      { return oneOf(c.rng, itself, itself, others, everyone) }

// linger waits for up to d.
func (c *cluster) linger(d time.Duration) { c.sleep(upTo(c.rng, d)) }

func (c *cluster) resetDelay() { c.network.SetDelay(upTo(c.rng, 5*time.Millisecond)) }

// disturb causes a fault that loses no disk. Any number of these may overlap.
func (c *cluster) disturb() {
	m, other := c.anyMachine(), c.anyMachine()
	switch c.rng.IntN(12) {
	case 0:
		c.notef("%s is ended", m.id)
		m.process.end(c.anyEnding())
	case 1:
		c.blackOut()
	case 2, 3:
		kind := oneOf(c.rng, faultfs.Sync, faultfs.Write, faultfs.Write, faultfs.SyncDir, faultfs.Rename, faultfs.Remove)
		c.setTrap(string(kind), 1+c.rng.IntN(8), c.anyReach(), c.anyEnding())(2 * time.Second)
	case 4:
		c.stop(m)
	case 5:
		c.notef("%s is cut off", m.id)
		c.network.Isolate(m.id)
	case 6:
		c.notef("%s can't reach %s", m.id, other.id)
		c.network.Cut(m.id, other.id)
	case 7:
		deaf := c.rng.IntN(2) == 0
		c.notef("%s is cut off one way (deaf: %t)", m.id, deaf)
		for _, other := range c.machines {
			if deaf {
				c.network.Cut(other.id, m.id)
			} else {
				c.network.Cut(m.id, other.id)
			}
		}
	case 8:
		delay := upTo(c.rng, 300*time.Millisecond)
		c.notef("the network takes %v, and the streams of %s are reset", delay, m.id)
		if c.network.SetDelay(delay); m.up() {
			c.linger(time.Second)
			m.process.member.Reset()
		}
	case 9, 10:
		free := oneOf(c.rng, 0, c.rng.Int64N(4<<10), minFreeBytes/2+c.rng.Int64N(8<<10), minFreeBytes+c.rng.Int64N(8<<10))
		c.notef("the disk of %s has %d bytes left", m.id, free)
		m.fs.SetCapacity(m.fs.Used() + free)
	case 11:
		if m.up() {
			c.notef("%s is leaving", m.id)
			m.process.Replicas().SetLeaving(true)
			c.strikeChange()
		}
	}
}

// blackOut cuts the power of all. Some disks stop syncing a moment before, so
// that what was answered without an fsync is lost.
func (c *cluster) blackOut() {
	c.notef("all lose power")
	for _, p := range c.running() {
		if c.rng.IntN(2) == 0 {
			p.fs.Fail(faultfs.ErrPowerCut, faultfs.Sync, faultfs.SyncDir)
		}
	}
	c.linger(150 * time.Millisecond)
	c.endAll(powerCut)
}

// strikeChange may end processes at a step of the change of members that is due.
func (c *cluster) strikeChange() {
	if c.rng.IntN(3) > 0 && c.setTrap(oneOf(c.rng, changeSteps...), 1+c.rng.IntN(2), c.anyReach(), c.anyEnding())(3*time.Second) {
		c.seen["changes of members struck"]++
	}
}

// addAndDrain adds a machine, gives it to use, and has another give up its copies.
func (c *cluster) addAndDrain(leaving *machine, use func(*machine)) {
	added := &machine{name: string(rune('a' + len(c.machines)))}
	c.replaceDisk(added)
	c.machines = append(c.machines, added)
	c.start(added, 0)
	if use(added); leaving.up() {
		c.notef("%s drains", leaving.id)
		c.seen["drains"]++
		p := leaving.process
		p.SetDraining(true)
		p.Replicas().SetLeaving(true)
		c.linger(2 * replaceAfter)
		p.SetDraining(false)
		p.Replicas().SetLeaving(false)
	}
}

// destroy harms one disk. The cluster must be whole.
func (c *cluster) destroy() {
	m := c.anyMachine()
	switch choice := c.rng.IntN(3); {
	case choice == 0 && m.backup != nil:
		c.restore(m)
	case choice == 1:
		c.flipBit(m)
	default:
		c.wipe(m)
		c.linger(time.Second)
		c.start(m, 0)
		c.strikeChange()
	}
}

func (c *cluster) wipe(m *machine) {
	c.notef("%s is wiped", m.id)
	c.seen["wipes"]++
	m.process.end(c.anyEnding())
	c.replaceDisk(m)
}

// restore puts an old image of a disk back. Only a peer that has seen the copy
// since can tell, so nothing else goes wrong until one has.
func (c *cluster) restore(m *machine) {
	c.notef("%s is restored, as %s", m.id, m.backup.id)
	c.seen["restores"]++
	m.process.end(c.anyEnding())
	m.disk, m.process, m.backup = *m.backup, nil, nil
	c.harmed[m.id] = true
	c.linger(time.Second)
	c.start(m, 0)
	c.sleep(time.Second)
}

func (c *cluster) takeBackups() {
	c.notef("the disks are backed up")
	for _, m := range c.machines {
		if m.up() && !m.damaged {
			m.backup = &disk{m.id, m.fs.Clone().Crash(c.rng.Uint64())}
			m.backup.fs.SetCapacity(math.MaxInt64)
		}
	}
}

// flipBit damages some files of a machine's copies, as a rule under the running node.
func (c *cluster) flipBit(m *machine) {
	if c.rng.IntN(3) == 0 {
		c.stop(m)
	}
	c.awaitRest()
	image := m.fs.Clone()
	files := slices.DeleteFunc(image.Files(), func(name string) bool { return !strings.Contains(name, replica.VolumesDir) })
	for range min(len(files), 3) {
		name := oneOf(c.rng, files...)
		if data, _ := vfs.ReadFile(image, name); len(data) > 0 {
			offset := c.rng.IntN(len(data))
			c.notef("%s has a bit flipped at %d of %d in %s", m.id, offset, len(data), name)
			c.seen["flipped bits"]++
			m.fs.FlipBit(name, int64(offset), c.rng.IntN(8))
			m.damaged, c.harmed[m.id] = true, true
		}
	}
}

// relieve ends every fault but damage.
func (c *cluster) relieve() {
	c.notef("the faults end")
	c.network.Heal()
	c.resetDelay()
	for _, m := range c.machines {
		if m.fs.SetCapacity(math.MaxInt64); m.up() {
			m.process.Replicas().SetLeaving(false)
		}
	}
	c.startAll()
}

// startAll starts the machines that are down, in any order. A majority may elect
// a leader before the last is back.
func (c *cluster) startAll() {
	for _, i := range c.rng.Perm(len(c.machines)) {
		if m := c.machines[i]; !m.up() {
			c.linger(oneOf(c.rng, time.Millisecond, time.Millisecond, 2*time.Second))
			c.start(m, 0)
		}
	}
}

// suffer is one round of faults.
func (c *cluster) suffer() {
	if c.rng.IntN(5) < 2 {
		if !c.settle() {
			return
		}
		c.destroy()
	}
	for range 1 + c.rng.IntN(2) {
		c.disturb()
		c.linger(oneOf(c.rng, 50*time.Millisecond, time.Second, 2*time.Second, 2*replaceAfter))
		if c.rng.IntN(2) == 0 {
			c.startAll()
		}
	}
	c.relieve()
	c.linger(time.Second)
}
