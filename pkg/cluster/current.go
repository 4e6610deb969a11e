package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/ctxtime"
)

// This file decides whether a member's policies are current: whether no other
// member can know better. Time alone never makes them so. They become current
// when the member has taken the policies
//
//   - of a member whose own are current; or
//   - of every live member, each of which has heard from all the nodes that it
//     remembers. This is how a whole cluster starts.
//
// They stop being current when the member finds that it was frozen, or that it
// has lost most of the cluster.

const (
	// freezeLimit is the longest pause in housekeeping that is not taken for
	// a freeze. A policy write waits longer than this for each member.
	freezeLimit = saveTimeout - tick
	// splitWindow is how close together members must be lost to be taken for
	// the other side of a split.
	splitWindow = time.Minute
	// pollsPerTick bounds the peers that a waiting member asks again.
	pollsPerTick = 8
	// quietWait is how long a wait may last before it is logged.
	quietWait = 2 * time.Second
)

// A policyStatus is what a member says of the policies that it sends.
type policyStatus struct {
	// Basis is set if they are current, to the ids of the cluster that they
	// were found current in. A new node that is first up after a restart of
	// everything founds a cluster, but cannot speak for the old nodes.
	Basis   []string `json:"basis,omitempty"`
	Waiting bool     `json:"waiting,omitempty"` // it has not heard from all that it knows of
	Lost    bool     `json:"lost,omitempty"`    // it has lost what it saved
}

// A wait is a member's progress towards current policies.
type wait struct {
	since     time.Time         // when it began; older answers do not count
	unheard   map[string]string // the addresses of nodes that may know better, by identity
	savedIDs  []string          // of the founded cluster in the saved state
	lost      bool              // the saved state was lost, and nothing has replaced it
	first     bool              // the daemon has seeds, and has yet to be given current policies for the first time
	seedless  bool              // no seed leads to another member
	placed    bool              // it has reached a seed, or needs none to find its cluster
	basis     []string          // set once the wait is over
	applied   bool              // and the daemon has been given the policies since
	informed  bool              // since it began, the member has had the policies of one that keeps or knows them
	synced    bool              // and the daemon has been given those
	announced bool              // what OnCurrent was last told
	logged    bool
	awakeAt   time.Time // when the member last ran
}

// awaitLatest reports whether no node can have later policies than this member,
// and gives a wait that has just begun the time to end. Lookupds that have seen
// no node are never current, but have nobody to wait for.
func (m *Member) awaitLatest(ctx context.Context) bool {
	for {
		m.lock()
		m.checkFreezeLocked(time.Now())
		hasNode := m.opts.Role == NSQD || slices.ContainsFunc(slices.Collect(maps.Keys(m.book.contacts)), isSavedIdentity)
		latest, waited := m.wait.basis != nil || !hasNode, time.Since(m.wait.since)
		m.unlock()
		if latest || waited >= quietWait || !ctxtime.Sleep(ctx, firstRejoin) {
			return latest
		}
	}
}

// checkFreezeLocked starts a wait if the process has been frozen. Whoever asks about
// the policies calls it first, since any goroutine may be the first to thaw.
func (m *Member) checkFreezeLocked(now time.Time) {
	last := m.wait.awakeAt
	m.wait.awakeAt = now
	if len(m.peers) > 0 && wasFrozen(last, now) {
		m.beginWaitLocked(now)
		for _, p := range m.peers {
			m.awaitLocked(view.IdentityOf(p.name), p.address)
		}
		m.pollLocked()
	}
	m.refreshLocked() // now, so that Current takes no long hold of the lock for a freeze
}

// wasFrozen reports whether a member that last ran at awakeAt has been frozen
// since. It reads the wall clock too, as the monotonic one stands still while
// the machine is suspended.
func wasFrozen(awakeAt, now time.Time) bool {
	return max(now.Sub(awakeAt), now.Round(0).Sub(awakeAt)) > freezeLimit
}

// checkSplitLocked starts a wait if the member has just lost more members than
// it has left, itself included, and a node among them.
func (m *Member) checkSplitLocked(now time.Time) {
	lost := slices.DeleteFunc(slices.Clone(m.departed), func(d Peer) bool {
		return d.State != Lost || now.Sub(d.Since) > splitWindow
	})
	if len(lost) <= len(m.peers)+1 || !slices.ContainsFunc(lost, func(d Peer) bool { return d.Role == NSQD }) {
		return
	}
	m.beginWaitLocked(now)
	for _, d := range lost {
		m.awaitLocked(view.IdentityOf(d.Name), d.GossipAddress)
	}
	for _, p := range m.peers {
		p.cutOff = true
	}
}

func (m *Member) beginWaitLocked(now time.Time) {
	m.wait.since, m.wait.basis, m.wait.applied = now, nil, false
	m.wait.informed, m.wait.synced = false, false
	for _, p := range m.peers {
		p.policyStatus = nil
	}
	notify(m.waited)
}

// awaitLocked adds a member to those that must be heard, unless it is a
// lookupd, which comes back knowing nothing and perhaps as another.
func (m *Member) awaitLocked(identity, address string) {
	if isSavedIdentity(identity) {
		m.wait.unheard[identity] = address
	}
}

// isSavedIdentity tells a random identity from the hexadecimal one of a member that
// saves nothing.
func isSavedIdentity(identity string) bool { return strings.Trim(identity, "0123456789abcdef") != "" }

func (m *Member) policyStatusLocked() policyStatus {
	m.checkFreezeLocked(time.Now())
	w := &m.wait
	return policyStatus{Basis: w.basis, Waiting: w.basis == nil && !m.heardAllLocked(), Lost: w.lost}
}

// noteStatusLocked notes that the member has all the policies that p had at asked.
func (m *Member) noteStatusLocked(p *peer, s policyStatus, asked time.Time) {
	if m.checkFreezeLocked(time.Now()); asked.Before(m.wait.since) {
		return
	}
	p.policyStatus, p.cutOff = &s, p.cutOff && s.Basis != nil
	delete(m.wait.unheard, view.IdentityOf(p.name))
	if !m.wait.informed && (s.Basis != nil || !s.Lost && isSavedIdentity(view.IdentityOf(p.name))) {
		m.wait.informed = true
		notify(m.waited)
	}
	m.maybeEndWaitLocked()
}

// heardAllLocked reports whether the member has heard from all that it knows of.
func (m *Member) heardAllLocked() bool {
	w := &m.wait
	if w.seedless && len(m.book.contacts) == 0 {
		return true
	}
	for _, p := range m.peers {
		if p.policyStatus != nil {
			return len(w.unheard) == 0 && (w.placed || m.lineage.Founded)
		}
	}
	return false
}

// maybeEndWaitLocked ends the wait, if it can.
func (m *Member) maybeEndWaitLocked() {
	w := &m.wait
	if w.basis != nil || !m.started {
		return
	}
	complete, hasSavedPolicies := m.heardAllLocked(), m.opts.Role == NSQD && !w.lost
	for _, p := range m.peers {
		switch s := p.policyStatus; {
		case s == nil || s.Waiting:
			complete = false
		case s.Basis != nil && !p.cutOff && (len(w.savedIDs) == 0 || view.Overlap(s.Basis, w.savedIDs)):
			m.endWaitLocked(s.Basis)
			return
		case !s.Lost && isSavedIdentity(view.IdentityOf(p.name)):
			hasSavedPolicies = true
		}
	}
	if complete && hasSavedPolicies {
		m.endWaitLocked(m.lineage.IDs)
	}
}

func (m *Member) endWaitLocked(basis []string) {
	w := &m.wait
	w.basis = basis
	clear(w.unheard)
	if w.lost {
		w.lost = false
		m.requestSaveLocked()
	}
	if m.port != nil {
		m.setLineageLocked(view.Lineage{IDs: m.lineage.IDs, Founded: true})
	}
	notify(m.waited)
}

// pollLocked asks some peers again while the wait lasts: those that hold it
// up, and one more, which may have become current.
func (m *Member) pollLocked() {
	polls := 0
	for _, p := range m.peers {
		if m.wait.basis == nil && polls < pollsPerTick && (polls == 0 || p.policyStatus == nil || p.policyStatus.Waiting) {
			p.latest = max(p.latest, m.view.Version(p.name)+1)
			polls++
		}
	}
	notify(m.due)
}

// announceCurrent tells the daemon that a wait has begun or, once it has the
// policies and the names, that it is over.
func (m *Member) announceCurrent() {
	m.announcing.Lock()
	defer m.announcing.Unlock()
	m.lock()
	w := &m.wait
	since, over, informed := w.since, w.basis != nil && m.isSettled(), w.basis != nil || w.informed
	m.unlock()
	m.applyPolicies()
	m.lock()
	current := over && w.since.Equal(since)
	w.synced = informed && w.since.Equal(since)
	changed := current != w.applied || current != w.announced
	w.applied, w.announced = current, current
	if current && w.first {
		w.first = false
		m.requestSaveLocked()
	}
	if current && w.logged {
		w.logged = false
		m.log.Info("GOSSIP: the policies are current")
	}
	m.unlock()
	if changed && m.opts.OnCurrent != nil {
		m.opts.OnCurrent(current)
	}
}

// confirm ends the wait on an operator's word that the members which have not
// been heard are gone for good, and forgets them.
func (m *Member) confirm() error {
	m.lock()
	if m.wait.basis == nil {
		m.log.Warn("GOSSIP: an operator has confirmed the policies", "was_waiting_for", m.waitingForLocked())
		clear(m.book.contacts)
		m.departed = nil
		m.forgetPeersLocked(time.Now())
		m.requestSaveLocked()
		m.endWaitLocked(m.lineage.IDs)
	}
	m.unlock()
	m.settle()
	m.announceCurrent()
	return m.save()
}

// waitingForLocked says what would end the wait, or nothing if it is over.
func (m *Member) waitingForLocked() string {
	w := &m.wait
	switch {
	case w.basis != nil:
		return ""
	case len(w.unheard) > 0:
		addresses := slices.Sorted(maps.Values(w.unheard))
		return "the nodes last seen at " + strings.Join(addresses[:min(len(addresses), joinsPerRound)], ", ")
	case w.lost:
		return "a member that has the policies, since cluster.state was damaged or missing"
	case len(m.peers) == 0:
		return "any other member"
	}
	return "the other members to hear from those that they know of"
}

// reportWaitLocked logs a wait that lasts.
func (m *Member) reportWaitLocked(now time.Time) {
	if m.opts.Role == NSQD && m.wait.basis == nil && (m.wait.lost || now.Sub(m.wait.since) >= quietWait) {
		m.wait.logged = true
		m.log.warnThrottled("wait", "GOSSIP: waiting to learn the current policies; until then nothing expires or is dropped. "+
			"If the others are gone for good, check GET /policy on this node, and then POST /policy/confirm",
			"waiting_for", m.waitingForLocked())
	}
}
