// Package replica keeps volumes of three copies, one Raft group for each. It is
// the only importer of Raft.
//
// A node founds one volume, and as a rule leads it. The leader alone decides:
// an entry of the log is finished ops, which every copy applies to its store. A
// failover is a restart elsewhere: the new leader opens the topics on its copy.
//
// A [Host] has a seat for each volume of which the node has a copy. The seat
// runs the copy, and starts it again from its last checkpoint after any failure.
// A running copy is a group (Raft and the peers), a machine (the store), a
// steward (the leader's decisions) and a mender (which fills the store from a peer).
//
// Invariants:
//   - A publish is confirmed only once its entry is on the disks of a majority,
//     and applied here. No copy answers for an entry before its fsync.
//   - A store holds only what is committed, so an election never cuts it.
//   - A member's id is never used again. A copy that may have forgotten a vote or
//     an entry never speaks under its old id.
//   - A copy that is damaged serves nothing, and is the source of no other, until
//     it has been filled from a peer.
//   - A copy is deleted only on proof that its removal was committed, or if it
//     has never held anything and its founding has failed.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// The names in the data directory: VolumesDir/ID/{StoreDir,LogDir,StateName}.
const (
	VolumesDir = "volumes"
	StoreDir   = "topics"
	LogDir     = "raft"
	StateName  = "replica.journal"
)

const (
	// A leader is heard every tick, and replaced after 10 to 20 without it.
	tick          = 100 * time.Millisecond
	electionTicks = 10
	// A peer that has been silent for silence is out of touch.
	silence = 3 * time.Second
	// A leader gives up once an entry has taken commitTimeout.
	commitTimeout = 5 * time.Second
)

var (
	// ErrTooFewNodes means that a volume can't be founded.
	ErrTooFewNodes = errors.New("too few nodes can hold a copy")
	// ErrNoCopy means that this node has no copy of a volume.
	ErrNoCopy = errors.New("this node has no copy of that volume")
	// ErrNotLost refuses to recover a volume that can do without.
	ErrNotLost = errors.New("the volume has not lost its majority")
)

// An ID names a volume. It is 16 random hex digits.
type ID string

func newID() ID { return ID(fmt.Sprintf("%016x", rand.Uint64())) }

// Valid reports whether id could be a volume's.
func (id ID) Valid() bool { return len(id) == 16 && strings.Trim(string(id), "0123456789abcdef") == "" }

// A Node is an nsqd that is alive, as gossip shows it.
type Node struct {
	// ID is its identity, of which a wiped node has a new one. Address is where
	// it listens.
	ID, Address string
	Zone, Host  string
	// Holds says that it can, and will, hold a copy for others.
	Holds bool
	// Volumes has those of which it has a copy.
	Volumes []ID
}

// A Cluster is the other nodes. A stale view gives a poor choice, never an unsafe one.
type Cluster interface {
	// Self and Nodes, which lists the other live nsqds, must not block.
	Self() Node
	Nodes() []Node
	// Dial reaches [Host.Accept] on a node.
	Dial(ctx context.Context, node string) (net.Conn, error)
}

// Config configures a [Host].
type Config struct {
	FS vfs.FS
	// Dir is the data directory.
	Dir    string
	Logger *slog.Logger
	Jobs   *job.Scheduler
	Disk   *disk.Disk
	Cache  *diskqueue.Cache

	SegmentBytes int64
	// MaxLedgerEntries holds for each volume.
	MaxLedgerEntries int
	// OnSync, unless nil, is told how long each fsync of a Raft log took.
	OnSync func(time.Duration)

	Cluster Cluster
	// ReplaceAfter is how long a member may be away. Zero means 5 minutes.
	ReplaceAfter time.Duration
	// ScrubEvery is how often all of a copy is read, to find damage. Zero means a day.
	ScrubEvery time.Duration

	// Serve is called, on a goroutine of the volume's, when this node has begun
	// to lead it. Stop is called when the lead is to end, or has ended. In the
	// first case ops still commit, so it can save progress.
	Serve func(*Lead) (stop func(), err error)
	// OnStream, unless nil, serves a stream of [Host.Reach], with the lead that it
	// was opened to, or of [Host.ReachNode], with nil. It must return once that ends.
	OnStream func(net.Conn, *Lead)
	// Declines, unless nil, says that another node should lead a volume if one can.
	// It must not block.
	Declines func(ID) bool
	// OnRecover, unless nil, is called by [Host.Recover] before the new volume runs.
	OnRecover func(old, next ID)
	// OnChange, unless nil, is called with no lock held when [Host.Volumes] has
	// changed in more than its figures. It must not block.
	OnChange func()
}

// A signal wakes one goroutine. Several wake-ups may count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await reports false if ctx ends first.
func (s signal) await(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-s:
		return true
	}
}

// awaitFor is await, but also returns after d.
func (s signal) awaitFor(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-s:
	case <-timer.C:
	}
	return true
}
