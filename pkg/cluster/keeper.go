package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/policy"
)

// While names keep changing, they are saved only when one in saveShare has
// changed, or after savePause. Each save writes them all.
const (
	saveShare = 2
	savePause = 30 * time.Second
)

// A state is what a member keeps between starts.
type state struct {
	Identity string       `json:"identity"`
	Entries  []view.Entry `json:"entries"`
	Held     []view.Name  `json:"held"`
	Peers    []contact    `json:"peers"`
	Cluster  view.Lineage `json:"cluster,omitzero"`
	Seeds    string       `json:"seeds,omitempty"` // see [Member.reachedSeed]
	Lost     bool         `json:"lost,omitempty"`  // an earlier state was lost, and the policies are not back
	New      bool         `json:"new,omitempty"`   // the member has never had the cluster's policies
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

// restore takes in a saved state.
func (m *Member) restore(s state, now time.Time) {
	m.view.Restore(s.Entries, now)
	for _, c := range s.Peers {
		m.rememberLocked(c)
	}
	m.wasHeld, m.firstSeeds = s.Held, s.Seeds
	seedless := len(m.opts.Gossip.Join) == 0
	m.wait = wait{unheard: map[string]string{}, lost: s.Lost || m.opts.Lost, seedless: seedless, placed: seedless || len(s.Peers) > 0}
	m.wait.first = !seedless && (s.Identity == "" || s.New || m.wait.lost)
	for _, c := range s.Peers {
		m.awaitLocked(c.Identity, c.Address)
	}
	if m.lineage = m.lineage.Joined(s.Cluster); m.lineage.Founded {
		m.wait.savedIDs = m.lineage.IDs
	}
}

// requestSaveLocked asks for a save, after a change to something other than the entries.
func (m *Member) requestSaveLocked() {
	m.stateEdits++
	notify(m.dirty)
}

// persist makes all calls to the daemon that the cluster's news gives rise to. It
// saves policies and peers as they change, and names at most once a tick.
func (m *Member) persist() {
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
			m.lock()
			edits := m.view.Edits()
			_, size := m.view.Counts()
			revivals := m.view.Revivals(now)
			m.unlock()
			if edits == atTick || (edits-atSave)*saveShare >= uint64(size) || now.Sub(savedAt) >= savePause {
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
		m.log.warnThrottled("save", "GOSSIP: cannot save the cluster's state; will keep trying", "err", err)
	}
}

func (m *Member) applyPolicies() {
	if m.opts.OnPolicies == nil {
		return
	}
	k := &m.keeper
	k.Lock()
	defer k.Unlock()
	m.lock()
	if k.applied && k.policies == m.view.PolicySum() {
		m.unlock()
		return
	}
	k.applied, k.policies = true, m.view.PolicySum()
	rules := m.view.Policies()
	m.unlock()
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
	m.lock()
	v := m.view
	mark := 1 + v.Edits() + m.stateEdits // the identity is the first
	if !m.started || mark == k.saved {
		m.unlock()
		return nil
	}
	s := state{
		Identity: view.IdentityOf(v.Member()),
		Entries:  v.Entries(),
		Held:     v.Held(),
		Peers:    m.book.all(),
		Seeds:    m.firstSeeds,
		Lost:     m.wait.lost,
		New:      m.wait.first,
	}
	// With gossip off, a node is a cluster of its own once it has policies
	// that it would force on any other.
	policies, _ := v.Counts()
	if m.lineage.Founded || m.port == nil && m.wait.basis != nil && policies > 0 {
		s.Cluster = view.Lineage{IDs: m.lineage.IDs, Founded: true}
	}
	m.unlock()
	if err := m.opts.Save(encode(s)); err != nil {
		return err
	}
	k.saved = mark
	return nil
}

// A saveRequest asks a member to accept a policy entry.
type saveRequest struct {
	view.Entry
	Cluster view.Lineage `json:"cluster,omitzero"`
}

// A saveReply answers it. That of an older member is empty.
type saveReply struct {
	Leftovers int64 `json:"leftovers,omitempty"`
}

// acceptPolicy puts a policy entry into effect and on disk.
func (m *Member) acceptPolicy(req saveRequest) error {
	err := m.try(func(v *view.View, now time.Time) error {
		if !m.started {
			return errors.New("the daemon is starting or stopping")
		}
		if err := m.mergeLineageLocked(req.Cluster); err != nil {
			return err
		}
		return v.Admit(req.Entry, now)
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
	if err := m.acceptPolicy(req); err != nil {
		return nil, err
	}
	return encode(saveReply{m.countLeftovers(req.Entry)}), nil
}
