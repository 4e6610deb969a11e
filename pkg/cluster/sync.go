package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

const (
	// syncWorkers bounds the syncs that a member has started at one time.
	syncWorkers = 4
	// syncTimeout bounds one sync.
	syncTimeout = 10 * time.Second
	// namesEvery is how often names are compared while records keep differing.
	namesEvery = time.Minute
	// refusedPause spaces out those comparisons while entries are being refused.
	refusedPause = 10 * time.Second
	// mergeBatch is the number of entries merged under one hold of the lock.
	mergeBatch = 1024
)

// A syncRequest asks a peer for what its sender lacks.
type syncRequest struct {
	view.Request
	Cluster view.Lineage `json:"cluster,omitzero"`
}

// A syncReply answers it. Between two clusters it holds only the lineage.
type syncReply struct {
	view.Reply
	Cluster      view.Lineage `json:"cluster,omitzero"`
	PolicyStatus policyStatus `json:"standing,omitzero"`
}

func (m *Member) serveSync(_ context.Context, request []byte) ([]byte, error) {
	var req syncRequest
	if err := json.Unmarshal(request, &req); err != nil {
		return nil, err
	}
	m.lock()
	var reply syncReply
	if m.mergeLineageLocked(req.Cluster) == nil {
		reply.Reply = m.view.Answer(req.Request)
		reply.PolicyStatus = m.policyStatusLocked()
	}
	reply.Cluster = m.lineage
	m.unlock()
	return encode(reply), nil
}

// syncPeers is a worker that syncs with whichever peer is due.
func (m *Member) syncPeers() {
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.due:
		}
		p, compare := m.nextSync()
		if p == nil {
			continue
		}
		notify(m.due) // another worker may find another peer
		ctx, cancel := context.WithTimeout(m.ctx, syncTimeout)
		var err error
		if compare {
			err = m.compare(ctx, p)
		} else {
			err = m.fetch(ctx, p)
		}
		cancel()
		m.lock()
		p.busy, p.failed = false, err != nil
		m.comparing = m.comparing && !compare
		if err != nil {
			p.retryAt = time.Now().Add(tick)
			m.log.Debug("GOSSIP: sync failed", "member", p.name, "err", err)
		}
		m.checkSettledLocked()
		m.unlock()
		notify(m.due)
	}
}

// nextSync picks a peer whose record is behind, or one to compare views with.
// That is done with one at a time, and not while newcomers' records are on
// their way, as those explain most differences.
func (m *Member) nextSync() (_ *peer, compare bool) {
	m.lock()
	defer m.unlock()
	now, mayCompare := time.Now(), !m.comparing
	for name, p := range m.peers {
		mayCompare = mayCompare && (p.failed || m.view.Version(name) > 0)
	}
	for _, p := range m.peers {
		switch {
		case p.busy || now.Before(p.retryAt):
		case mayCompare && (p.differs || !m.compared):
			p.busy, p.differs, m.comparing = true, false, true
			return p, true
		case p.latest > m.view.Version(p.name):
			p.busy = true
			return p, false
		}
	}
	return nil, false
}

// fetch brings a peer's own record up to date, and the policies with it.
func (m *Member) fetch(ctx context.Context, p *peer) error {
	m.lock()
	had := m.view.Version(p.name)
	p.latest = had // a later hint raises it again
	req := view.Request{Versions: map[string]uint64{p.name: had}, Sums: []uint64{m.view.PolicySum()}}
	m.unlock()
	reply, err := m.pull(ctx, p, req)
	m.lock()
	defer m.unlock()
	if err != nil {
		p.latest = max(p.latest, had+1)
	} else if len(reply.Updates) > 0 && reply.Updates[0].From == 0 {
		// A whole record leaves out the entries that its member wrote or saved.
		d := m.view.Digest()
		p.differs = p.differs || d.Records == reply.Digest.Records && d != reply.Digest
	}
	return err
}

// compare learns from a peer all that it has and this member lacks.
//
// Most names arrive with the records that hold them, so they are compared
// only when the records agree, or have not for a long time.
func (m *Member) compare(ctx context.Context, p *peer) error {
	reply, err := m.survey(ctx, p)
	if err != nil {
		return err
	}
	m.lock()
	ours, sums, first := m.view.Digest(), m.view.Sums(), !m.compared
	overdue := time.Since(m.namesAt) > namesEvery
	recordsAgree := ours.Records == reply.Digest.Records && time.Since(m.view.RefusedAt()) > refusedPause
	m.unlock()
	if ours.Names != reply.Digest.Names {
		if !first && !overdue && !recordsAgree {
			return nil
		}
		if _, err := m.pull(ctx, p, view.Request{Sums: sums}); err != nil {
			return err
		}
	}
	m.lock()
	m.compared, m.namesAt = true, time.Now()
	m.unlock()
	if first {
		m.sendDigestTo(p.address) // it may lack what this member saved
	}
	return nil
}

// survey finds out from a peer which records are behind, and takes its
// policies. A record is best fetched from its owner, which can send just the
// changes; the peer relays only those whose owners did not answer.
func (m *Member) survey(ctx context.Context, p *peer) (syncReply, error) {
	m.lock()
	req := view.Request{Survey: true, Versions: map[string]uint64{}, Sums: []uint64{m.view.PolicySum()}}
	for name, other := range m.peers {
		if other.failed {
			req.Versions[name] = m.view.Version(name)
		}
	}
	m.unlock()
	reply, err := m.pull(ctx, p, req)
	strangers := false
	m.lock()
	for name, version := range reply.Versions {
		if other := m.peers[name]; other != nil {
			other.latest = max(other.latest, version)
		} else if name != m.view.Member() {
			strangers = true
		}
	}
	m.unlock()
	if strangers { // memberlist's news of them was lost, and its own repair is slow
		_, err = m.list.Join([]string{p.address})
	}
	return reply, err
}

// pull asks a peer for what this member lacks, which always includes the policies, and
// takes it in.
func (m *Member) pull(ctx context.Context, p *peer, wanted view.Request) (syncReply, error) {
	m.lock()
	req := syncRequest{wanted, m.lineage}
	m.unlock()
	asked := time.Now()
	var reply syncReply
	b, err := m.streams.Call(ctx, stream.Target{Address: p.address, Name: p.name}, serviceSync, encode(req))
	if err == nil {
		err = json.Unmarshal(b, &reply)
	}
	if err != nil {
		return reply, err
	}
	if len(reply.Cluster.IDs) == 0 { // a member with no lineage relays records without their capabilities
		reply.Updates = slices.DeleteFunc(reply.Updates, func(u view.Update) bool { return u.Member != p.name })
	}
	m.lock()
	p.seenAt = time.Now()
	if err = m.mergeLineageLocked(reply.Cluster); err != nil {
		m.expelLocked(p)
	} else if p.pinged && len(reply.Cluster.IDs) > 0 { // a member with no lineage answers no ping
		p.tcpOnly++
	}
	m.unlock()
	if err != nil {
		return syncReply{}, err
	}
	if m.mergeReply(reply) {
		m.lock()
		m.noteStatusLocked(p, reply.PolicyStatus, asked)
		m.unlock()
	}
	return reply, nil
}

// mergeReply takes in a reply, and reports whether it could take all its policies.
func (m *Member) mergeReply(reply syncReply) (whole bool) {
	whole = true
	for batch := range slices.Chunk(reply.Entries, mergeBatch) {
		m.edit(func(v *view.View, now time.Time) {
			for _, e := range batch {
				if !v.Merge(e, now) && e.IsPolicy() {
					whole = false
				}
			}
		})
	}
	for _, u := range reply.Updates {
		m.edit(func(v *view.View, now time.Time) { v.Receive(u, now) })
	}
	return whole
}

// checkSettledLocked ends the first sync, if it is complete.
func (m *Member) checkSettledLocked() {
	if !m.compared || m.isSettled() {
		return
	}
	for name := range m.peers {
		if m.view.Version(name) == 0 {
			return
		}
	}
	notify(m.synced)
}
