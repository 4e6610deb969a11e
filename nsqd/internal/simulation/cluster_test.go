package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/replica/simnet"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
)

const (
	replaceAfter = 4 * time.Second
	msgTimeout   = time.Second
	minFreeBytes = 256 << 10
)

// A cluster is some machines on a network, and the history of their clients.
//
// The script and the clients take turns: each holds mu, except while it sleeps
// or waits for a node.
type cluster struct {
	t        *testing.T
	policies *policy.Set
	network  *simnet.Network
	log      logBuffer
	trap     atomic.Pointer[trap]
	// processes counts those that have yet to be closed.
	processes sync.WaitGroup

	// These plant faults, to show that they are found.
	wrapDisk func(*machine) vfs.FS
	hasty    bool // publishes are answered before their commit

	// neverReplayed has the copies compared with any dedup ids that are past their window.
	neverReplayed bool

	mu       sync.Mutex
	rng      *rand.Rand // for the script alone
	machines []*machine
	harmed   map[string]bool // the identities whose disks have been damaged or restored
	traffic
	violations []string
}

// A machine is a place in the cluster, with a disk and as a rule a process.
type machine struct {
	name string
	disk
	process *process // the last one, which may have ended
	// backup is an earlier state of the disk, or nil.
	backup *disk
	// damaged is set from a flipped bit until the node has read all of its files.
	damaged bool
}

// A disk has the identity of the node that runs on it.
type disk struct {
	id string
	fs *faultfs.FS
}

// A process is one run of a node.
type process struct {
	*node.Node
	disk
	member *simnet.Member

	ended atomic.Bool
	how   chan ending // has one, once it has ended
	done  chan struct{}
}

func newCluster(t *testing.T, seed uint64, size int) *cluster {
	c := &cluster{
		t: t, policies: policiesOf(t, clusterRules), network: simnet.New(), rng: rand.New(rand.NewPCG(seed, 0)),
		traffic: newTraffic(), wrapDisk: plainDisk, harmed: map[string]bool{},
	}
	for i := range size {
		m := &machine{name: string(rune('a' + i))}
		c.replaceDisk(m)
		c.machines = append(c.machines, m)
	}
	c.resetDelay()
	return c
}

func plainDisk(m *machine) vfs.FS { return m.fs }

// run plays a script, and returns the promises that were broken.
func (c *cluster) run(script func()) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer func() {
		c.endAll(killed)
		c.stopClients()
		c.unlocked(c.processes.Wait)
	}()
	script()
	return c.violations
}

func (c *cluster) unlocked(f func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	f()
}

func (c *cluster) sleep(d time.Duration) { c.unlocked(func() { time.Sleep(d) }) }

// errNoAnswer stands for whatever a process says once it has ended.
var errNoAnswer = errors.New("no answer")

func (c *cluster) call(p *process, f func() error) (err error) {
	if !p.ended.Load() {
		c.unlocked(func() { err = f() })
	}
	if p.ended.Load() {
		return errNoAnswer
	}
	return err
}

func (c *cluster) notef(format string, args ...any) {
	fmt.Fprintf(&c.log, "%s *** %s\n", time.Now().Format(logTime), fmt.Sprintf(format, args...))
}

func (c *cluster) violatef(format string, args ...any) {
	c.notef("VIOLATION: "+format, args...)
	c.violations = append(c.violations, fmt.Sprintf(format, args...))
}

// replaceDisk gives a machine that is down an empty disk, and so a new identity.
func (c *cluster) replaceDisk(m *machine) {
	m.disk, m.process = disk{fmt.Sprintf("%s%04x", m.name, c.rng.Uint32N(1<<16)), faultfs.New()}, nil
	if err := errors.Join(m.fs.Mkdir(dataDir), m.fs.SyncDir("/")); err != nil {
		c.t.Fatal(err)
	}
}

func (m *machine) up() bool { return m.process != nil && !m.process.ended.Load() }

// running returns the processes that have not ended.
func (c *cluster) running() (processes []*process) {
	for _, m := range c.machines {
		if m.up() {
			processes = append(processes, m.process)
		}
	}
	return processes
}

// start starts a node on what the last one has left, unless that still runs.
func (c *cluster) start(m *machine, scrubEvery time.Duration) {
	if m.up() {
		return
	}
	if m.process != nil && <-m.process.how == killed {
		m.fs = m.fs.Kill()
	} else if m.process != nil {
		m.fs = m.fs.Crash(c.rng.Uint64N(8) * c.rng.Uint64())
	}
	c.notef("%s starts", m.id)
	p := &process{disk: m.disk, how: make(chan ending, 1), done: make(chan struct{})}
	p.member = c.network.Join(replica.Node{ID: m.id, Address: m.name, Host: m.name, Holds: true})
	m.process = p
	m.fs.SetFault(func(op faultfs.Op) error { c.trap.Load().see(p, string(op.Kind)); return nil })

	opened := make(chan struct{})
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Policies, o.Logger = c.wrapDisk(m), dataDir, c.policies, c.loggerOf(p)
	o.SegmentBytes, o.MinFreeBytes, o.MsgTimeout = segmentBytes, minFreeBytes, msgTimeout
	o.Cluster, o.ReplaceAfter, o.ScrubEvery = p.member, replaceAfter, scrubEvery
	o.OnVolumes = func() { <-opened; p.announce() }
	var err error
	if p.Node, err = node.Open(o); err != nil {
		if !p.ended.Load() && !vfs.OutOfSpace(err) {
			c.violatef("%s does not start: %v", m.id, err)
		}
		p.end(killed)
		return
	}
	close(opened)
	p.StartReplicas()
	p.member.Serve(p.Replicas().Accept)
	c.processes.Go(func() {
		<-p.done
		_ = p.closeAlone() // only to end its goroutines: its disk is gone
	})
}

// closeAlone closes a node without waiting for others to take its leads.
func (p *process) closeAlone() error {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	p.HandOver(ctx)
	return p.Close()
}

// announce stands in for gossip.
func (p *process) announce() {
	var ids []replica.ID
	for _, v := range p.Replicas().Volumes() {
		ids = append(ids, v.ID)
	}
	p.member.Announce(func(n *replica.Node) { n.Volumes = ids })
}

// end ends a process at once. It may be called from the process, under any lock.
func (p *process) end(how ending) {
	if p == nil || p.ended.Swap(true) {
		return
	}
	if p.fs.CutAt(0); how == killed {
		p.member.Kill()
	} else {
		p.member.Vanish()
	}
	p.how <- how
	close(p.done)
}

func (c *cluster) endAll(how ending) {
	for _, m := range c.machines {
		m.process.end(how)
	}
}

// stop is SIGTERM.
func (c *cluster) stop(m *machine) {
	if p := m.process; m.up() {
		c.notef("%s stops", m.id)
		_ = c.call(p, p.Close) // its disk may be full
		p.end(killed)
	}
}

const logTime = "04:05.000"

// A processLog shows the trap all that a process logs, and mutes one that has ended.
type processLog struct {
	cluster *cluster
	process *process
}

func (l processLog) Write(line []byte) (int, error) {
	if l.process.ended.Load() {
		return len(line), nil
	}
	defer l.cluster.trap.Load().see(l.process, string(line))
	return fmt.Fprintf(&l.cluster.log, "%s %s %s", time.Now().Format(logTime), l.process.id, line)
}

func (c *cluster) loggerOf(p *process) *slog.Logger {
	return slog.New(slog.NewTextHandler(processLog{c, p}, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// A tenure is the volumes that a node leads, each with its term.
type tenure map[replica.ID]uint64

// tenure also returns the volume that takes the node's publishes, or "".
func (p *process) tenure() (led tenure, own replica.ID) {
	led = tenure{}
	for _, v := range p.Replicas().Volumes() {
		if v.Serving || v.Leader == p.id {
			led[v.ID] = v.Term
		}
		if v.Founder == p.id && v.Serving {
			own = v.ID
		}
	}
	return led, own
}

// behind reports whether t has a lead that had ended by the time of another tenure.
func (t tenure) behind(other tenure) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(t)), func(id replica.ID) bool { return t[id] < other[id] })
}
