package node

import (
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/nsqd/internal/storage/disk"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/volume"
)

// A Movable is a volume of one copy with its topics, which another node can adopt.
type Movable struct {
	ID string
	*topic.Set
	volume *volume.Local
	jobs   *job.Scheduler
}

// Store returns the volume's files, for reading.
func (m *Movable) Store() *store.Store { return m.volume.Store() }

// Movables returns the adopted volumes and then the local one, which is the
// order in which they drain.
func (n *Node) Movables() []*Movable {
	return append(n.adopted.all(), &Movable{ID: broker.LocalVolume, Set: n.local, volume: n.volume, jobs: n.jobs})
}

// Disk returns the disk that a staged volume must fit on.
func (a *Adopted) Disk() *disk.Disk { return a.base.Disk }

// Jobs returns the scheduler whose limit on I/O holds for a staged volume too.
func (a *Adopted) Jobs() *job.Scheduler { return a.base.Jobs }
