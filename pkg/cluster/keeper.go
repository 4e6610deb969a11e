package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/policy"
)

// While names keep changing, they are saved only when one in saveShare has
// changed, or after savePause. Each save writes them all.
const (
	saveShare = 2
	savePause = 30 * time.Second
)

// A name is a topic and a channel of it, or the topic alone.
type name [2]string

// A state is what a member keeps between starts.
type state struct {
	Identity string    `json:"identity"`
	Entries  []entry   `json:"entries"`
	Held     []name    `json:"held"`
	Peers    []contact `json:"peers"`
	Cluster  lineage   `json:"cluster,omitzero"`
	Seeds    string    `json:"seeds,omitempty"` // see [Member.reachedSeed]
	Lost     bool      `json:"lost,omitempty"`  // an earlier state was lost, and the policies are not back
}

func decodeState(saved []byte) (s state, err error) {
	if len(saved) == 0 {
		return s, nil
	}
	if err := json.Unmarshal(saved, &s); err != nil {
		return s, fmt.Errorf("saved cluster state: %w", err)
	}
	return s, nil
}

// A keeper tracks how much of the view the daemon has applied and saved.
type keeper struct {
	sync.Mutex
	applied  bool
	policies uint64 // the digest of those applied
	saved    uint64 // the count of changes at the last save
}

// restore takes in a saved state. Its entries were accepted once, so they are
// kept even if the clock has since been set back.
func (m *Member) restore(s state, now time.Time) {
	for _, e := range s.Entries {
		if !e.Stamp.tooFarAhead(now) {
			m.view.clock.observe(e.Stamp)
		}
		_ = m.view.store(e, now) // they fitted when they were saved
	}
	for _, c := range s.Peers {
		m.remember(c)
	}
	m.wasHeld, m.firstSeeds = s.Held, s.Seeds
	seedless := len(m.opts.Gossip.Join) == 0
	m.wait = wait{unheard: map[string]string{}, lost: s.Lost || m.opts.Lost, seedless: seedless, placed: seedless || len(s.Peers) > 0}
	for _, c := range s.Peers {
		m.awaitLocked(c.Identity, c.Address)
	}
	if m.lineage = m.lineage.joined(s.Cluster); m.lineage.Founded {
		m.wait.savedIDs = m.lineage.IDs
	}
}

// touchLocked asks for a save, after a change to something other than the entries.
func (m *Member) touchLocked() {
	m.moves++
	poke(m.dirty)
}

// forgetUnheld marks as deleted what the daemon held at the last save and
// does not hold now: a crash came between the deletion and the next save.
func (m *Member) forgetUnheld(now time.Time) {
	self := m.view.own.slots[selfSlot]
	for _, n := range m.wasHeld {
		if _, ok := self.find(n[0], n[1]); !ok {
			m.view.unname(self, n[0], n[1], now)
		}
	}
	m.wasHeld = nil
}

// keep makes all calls to the daemon that the cluster's news gives rise to. It
// saves policies and peers as they change, and names at most once a tick.
func (m *Member) keep() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	var atTick, atSave uint64 // the table's edits
	savedAt := time.Now()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.synced:
			m.applyPolicies()
			m.settle()
		case <-m.waited:
			m.announceCurrent()
		case <-m.dirty:
			m.applyPolicies()
			m.trySave()
		case now := <-ticker.C:
			m.mu.Lock()
			edits, size := m.view.table.edits, uint64(m.view.table.others)
			revivals := m.view.revivals(now)
			m.mu.Unlock()
			if edits == atTick || (edits-atSave)*saveShare >= size || now.Sub(savedAt) >= savePause {
				m.trySave()
				atSave, savedAt = edits, now
			}
			atTick = edits
			if m.opts.OnRevival != nil {
				for _, r := range revivals {
					m.opts.OnRevival(r)
				}
			}
		}
	}
}

func (m *Member) trySave() {
	if err := m.save(); err != nil {
		m.log.seldom("save", "GOSSIP: cannot save the cluster's state; will keep trying", "err", err)
	}
}

func (m *Member) applyPolicies() {
	if m.opts.OnPolicies == nil {
		return
	}
	k := &m.keeper
	k.Lock()
	defer k.Unlock()
	m.mu.Lock()
	if k.applied && k.policies == m.view.table.sums[policyBucket] {
		m.mu.Unlock()
		return
	}
	k.applied, k.policies = true, m.view.table.sums[policyBucket]
	rules := m.view.policies()
	m.mu.Unlock()
	m.opts.OnPolicies(policy.NewSet(rules, m.opts.LocalPolicies))
}

// save makes all that the member knows durable, unless it already is.
func (m *Member) save() error {
	if m.opts.Save == nil {
		return nil
	}
	k := &m.keeper
	k.Lock()
	defer k.Unlock()
	m.mu.Lock()
	v := m.view
	mark := 1 + v.table.edits + m.moves // the identity is the first
	if !m.started || mark == k.saved {
		m.mu.Unlock()
		return nil
	}
	s := state{
		Identity: identityOf(v.name),
		Entries:  slices.Collect(v.table.all()),
		Peers:    slices.Collect(maps.Values(m.remembered)),
		Seeds:    m.firstSeeds,
		Lost:     m.wait.lost,
	}
	// With gossip off, a node is a cluster of its own once it has policies
	// that it would force on any other.
	if m.lineage.Founded || m.port == nil && m.wait.basis != nil && v.table.policies > 0 {
		s.Cluster = lineage{IDs: m.lineage.IDs, Founded: true}
	}
	for topic, list := range v.own.slots[selfSlot].topics {
		for _, h := range list {
			if !h.quiet {
				s.Held = append(s.Held, name{topic, h.channel})
			}
		}
	}
	m.mu.Unlock()
	if err := m.opts.Save(encode(s)); err != nil {
		return err
	}
	k.saved = mark
	return nil
}

// A saveRequest asks a member to accept a policy entry.
type saveRequest struct {
	entry
	Cluster lineage `json:"cluster,omitzero"`
}

// accept puts a policy entry into effect and on disk.
func (m *Member) accept(req saveRequest) error {
	err := m.try(func(v *view, now time.Time) error {
		if !m.started {
			return errors.New("the daemon is starting or stopping")
		}
		if err := m.meetLocked(req.Cluster); err != nil {
			return err
		}
		return v.admit(req.entry, now)
	})
	if err != nil {
		return err
	}
	m.applyPolicies()
	return m.save()
}

func (m *Member) serveSave(_ context.Context, request []byte) ([]byte, error) {
	var req saveRequest
	if err := json.Unmarshal(request, &req); err != nil {
		return nil, err
	}
	return nil, m.accept(req)
}
