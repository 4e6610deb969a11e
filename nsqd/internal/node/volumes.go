package node

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker/topic"
	"github.com/millrace/millrace/nsqd/internal/job"
)

// A served is a volume, other than the local one, whose topics are open.
type served struct {
	topics *topic.Set
	jobs   *job.Scheduler
	// orphan reports whether no node will publish to it again. It is then
	// dissolved, once it is empty.
	orphan   func() bool
	dissolve func() error
}

// volumes is the node's served volumes.
type volumes struct {
	// base has what their sets share with the local one.
	base topic.Config
	// dissolveJob looks after the orphans.
	dissolveJob job.Job

	mu   sync.Mutex
	byID map[string]*served
}

func (vs *volumes) init(base topic.Config) {
	vs.base, vs.byID = base, make(map[string]*served)
	vs.dissolveJob.Init(base.Jobs, vs.dissolveOrphans)
	vs.base.OnEmpty = vs.review
}

// review has the orphans looked at soon.
func (vs *volumes) review() { vs.dissolveJob.Within(0) }

// config returns what a volume's own settings are added to.
func (vs *volumes) config(id string) topic.Config {
	cfg := vs.base
	cfg.ID, cfg.Jobs, cfg.Logger = id, cfg.Jobs.Fork(), cfg.Logger.With("volume", id)
	return cfg
}

// serve opens a volume's topics, and starts their background work.
func (vs *volumes) serve(cfg topic.Config, v *served) (err error) {
	v.jobs = cfg.Jobs
	if v.topics, err = topic.Open(cfg); err != nil {
		v.jobs.Stop()
		return err
	}
	vs.mu.Lock()
	vs.byID[cfg.ID] = v
	vs.mu.Unlock()
	v.topics.Refresh() // policies may have changed while it was not yet listed
	v.jobs.Start()
	vs.review()
	return nil
}

// leave undoes serve, while the node goes on.
func (vs *volumes) leave(id string) error {
	vs.mu.Lock()
	v := vs.byID[id]
	delete(vs.byID, id)
	vs.mu.Unlock()
	v.topics.StopGranting()
	v.jobs.Stop()
	return v.topics.Leave()
}

func (vs *volumes) all() []*served {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return slices.Collect(maps.Values(vs.byID))
}

func (vs *volumes) dissolveOrphans() (err error) {
	for _, v := range vs.all() {
		if v.orphan() && v.topics.Disband() {
			err = errors.Join(err, v.dissolve())
		}
	}
	return err
}

// refresh brings every topic up to date with the policies and the cluster.
func (n *Node) refresh() {
	n.local.Refresh()
	for _, v := range n.volumes.all() {
		v.topics.Refresh()
	}
	n.volumes.review()
	n.consumers.reviewAll()
}
