package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// The commands for topics that have several parts.
func init() {
	maps.Copy(commands, map[string]command{
		// Adopted volumes: each takes an id.
		"set-aside": quiet((*script).setAside),
		"attach":    func(s *script, a []string) string { return result(s.Adopted().Attach(a[0])) },
		"detach":    func(s *script, a []string) string { return result(s.Adopted().Detach(a[0])) },
		"adopted":   func(s *script, _ []string) string { return list(s.Adopted().IDs()) },

		// Several nodes.
		"nodes": quiet((*script).nodes), // NAME...
		"on": quiet(func(s *script, a []string) { // NAME, which is started if need be
			if s.machine = s.network.machines[a[0]]; s.Node == nil {
				must(s.t, s.start())
			}
		}),
		"down": quiet(func(s *script, a []string) { s.network.down(a[0], len(a) > 1) }), // NAME [crash]
		"forget": quiet(func(s *script, a []string) {
			for _, m := range s.network.machines {
				if m.Node != nil {
					m.Replicas().Forget(a[0])
				}
			}
		}),
		"everywhere": quiet(func(s *script, a []string) { // PLACE JSON: a policy
			topic, channel, _ := strings.Cut(a[0], "/")
			for _, m := range s.network.machines {
				m.setPolicy(topic, channel, a[1])
			}
		}),
		"on-leader": (*script).onLeader,
		"volumes":   func(s *script, _ []string) string { return result(nil, len(s.Replicas().Volumes())) },
		"unknown":   quiet(func(s *script, a []string) { s.unknown.Store(a[0] == "on") }), // the cluster's policies

		"config-policy": quiet((*script).configPolicy), // PLACE JSON
		"deleted":       func(s *script, _ []string) string { return list(s.cluster.deleted) },
		"parts":         (*script).parts,          // TOPIC => VOLUME:DEPTH...
		"pages":         onTopic((*script).pages), // POSITION LIMIT
		"step": func(s *script, a []string) string { // CLIENT: receives what it can, and finishes it
			c := s.clients[a[0]]
			var ids []protocol.ID
			var labels []string
			c.receive(func(m *broker.Message) { ids, labels = append(ids, m.ID), append(labels, s.note(m)) })
			return list(labels) + held(c.Finish(ids, nil) == nil)
		},
		"counts": func(s *script, a []string) string { return s.compare(s.clients[a[0]].Counts(), a[1:]) }, // CLIENT Field=N...
	})
}

// setAside stops the node, and makes its local volume one that can be attached.
func (s *script) setAside(args []string) {
	dir := s.Adopted().Dir(args[0])
	must(s.t, s.Close())
	s.Node, s.cluster.listed = nil, nil
	must(s.t, s.fs.Mkdir(path.Dir(dir)))
	must(s.t, s.fs.Rename(path.Join(s.opts.Dir, node.TopicsDir), dir))
	must(s.t, errors.Join(s.fs.SyncDir(path.Dir(dir)), s.fs.SyncDir(s.opts.Dir)))
}

func (s *script) configPolicy(args []string) {
	topic, channel, _ := strings.Cut(args[0], "/")
	p, err := policy.Parse(topic, channel, []byte(args[1]))
	must(s.t, err)
	s.configured = append(s.configured, p)
	s.SetPolicies(policy.NewSet(s.policies, s.configured))
}

// parts calls any replicated volume "raft".
func (s *script) parts(args []string) string {
	var parts []string
	for _, t := range s.Stats(broker.StatsFilter{Topic: args[0]}) {
		for _, p := range t.Parts {
			if replica.ID(p.Volume).Valid() {
				p.Volume = "raft"
			}
			parts = append(parts, fmt.Sprintf("%s:%d", p.Volume, p.Depth))
		}
	}
	return list(parts)
}

// pages reads to the end, passing each position on as text.
func (s *script) pages(t *node.Topic, args []string) string {
	var labels []string
	for from := args[0]; ; {
		messages, next, err := t.Read(s.position(from), int(s.number(args[1])), nil)
		if err != nil || len(messages) == 0 {
			return result(err, list(labels))
		}
		for i := range messages {
			labels = append(labels, label(&messages[i]))
		}
		from = next.String()
	}
}

// nodes makes a cluster, of which this node is the first.
func (s *script) nodes(names []string) {
	s.network = &network{machines: map[string]*machine{}, hosts: map[string]*replica.Host{}}
	for i, name := range names {
		m := s.machine
		if i > 0 {
			m = newMachine(s.t)
		}
		s.network.machines[name] = m
		m.opts.Cluster = member{s.network, name}
		m.started = func() {
			s.network.set(name, m.Replicas())
			m.StartReplicas()
		}
		must(s.t, m.start())
	}
}

// onLeader turns to the node that serves the volume which the named one has founded.
func (s *script) onLeader(args []string) string {
	for _, m := range s.network.machines {
		if m.Node != nil && slices.ContainsFunc(m.Replicas().Volumes(), func(v replica.Status) bool { return v.Serving && v.Founder == args[0] }) {
			s.machine = m
			return ""
		}
	}
	return "none"
}

// A network joins machines by pipes.
type network struct {
	machines map[string]*machine

	mu    sync.Mutex
	hosts map[string]*replica.Host // of those that are up
}

func (n *network) set(name string, h *replica.Host) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.hosts[name] = h; h == nil {
		delete(n.hosts, name)
	}
}

func (n *network) down(name string, crash bool) {
	m := n.machines[name]
	if crash {
		disk := m.fs.Crash(0)
		gone, cancel := context.WithTimeout(context.Background(), -time.Second)
		defer cancel()
		m.HandOver(gone)
		m.die(disk)
	} else {
		must(m.t, m.Close())
		m.Node = nil
	}
	n.set(name, nil)
}

// A member is one machine's view of the network.
type member struct {
	*network
	name string
}

func describe(name string) replica.Node {
	return replica.Node{ID: name, Address: name, Host: name, Holds: true}
}

func (m member) Self() replica.Node { return describe(m.name) }

func (m member) Nodes() (nodes []replica.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.hosts {
		if name != m.name {
			nodes = append(nodes, describe(name))
		}
	}
	return nodes
}

func (m member) Dial(_ context.Context, name string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	host := m.hosts[name]
	if host == nil {
		return nil, fmt.Errorf("%s is down", name)
	}
	near, far := net.Pipe()
	go host.Accept(far, m.name)
	return near, nil
}
