package node

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/job"
	"github.com/millrace/millrace/pkg/policy"
)

// A wait for policies is first logged after waitLogAfter, and then every waitLogEvery.
const (
	waitLogAfter = 2 * time.Second
	waitLogEvery = time.Minute
)

// policies is the node's, and whether they can be trusted.
type policies struct {
	opts    *Options
	set     atomic.Pointer[policy.Set]
	settled atomic.Bool
	logJob  job.Job
}

func (p *policies) init(n *Node, settled bool) {
	p.opts = &n.opts
	p.set.Store(n.opts.Policies)
	p.settled.Store(settled)
	p.logJob.Init(n.jobs, p.logWaiting)
	p.logJob.Within(waitLogAfter)
}

// current returns the policies, and whether they may be out of date.
func (p *policies) current() (set *policy.Set, waiting bool) {
	// This comes first, or a stale set could pass for current.
	waiting = !p.settled.Load() || p.opts.Current != nil && !p.opts.Current()
	return p.set.Load(), waiting
}

func (p *policies) logWaiting() error {
	if !p.settled.Load() {
		p.opts.Logger.Warn("waiting for the cluster's policies: until they are known, nothing is expired, dropped, " +
			"dead-lettered or forwarded, and channels with bind, at_most_once or messages past max_age are held back")
		p.logJob.Within(waitLogEvery)
	}
	return nil
}

// AwaitingPolicies reports whether the node is putting off what its policies
// decide, because they may be out of date.
func (n *Node) AwaitingPolicies() bool {
	_, waiting := n.policies.current()
	return waiting
}

// DeadTopic returns where the policies send a channel's dead letters.
func (n *Node) DeadTopic(topic, channel string) string {
	return n.policies.set.Load().Channel(topic, channel, false).DeadTopic
}

// SetPolicies puts a new set of policies in force on every topic.
func (n *Node) SetPolicies(set *policy.Set) {
	n.policies.set.Store(set)
	n.refresh()
}

// Settle tells the node that its Directory has heard from the cluster, and that
// its policies are current. Until then, a node that has a Directory takes no
// step that a policy decides and that could not be undone.
func (n *Node) Settle() {
	n.policies.settled.Store(true)
	n.refresh()
}

// Unsettle undoes [Node.Settle]: the policies may be out of date again.
func (n *Node) Unsettle() {
	n.policies.settled.Store(false)
	n.refresh()
	n.policies.logJob.Within(waitLogAfter)
}

// Revive gives a topic a channel whose name has come back to the cluster,
// unless the node no longer has the topic. If the topic has missed the channel
// since it was made, the channel starts at its oldest message.
func (n *Node) Revive(topic, channel string, missed bool) {
	t, err := n.index.Topic(topic)
	if err == nil {
		err = t.Revive(channel, missed)
	}
	if !errors.Is(err, broker.ErrTopicNotFound) {
		n.jobs.Report(err)
	}
}
