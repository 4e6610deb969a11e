package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"time"
)

const (
	// syncWorkers bounds the syncs that a member has started at one time.
	syncWorkers = 4
	// syncTimeout bounds one sync.
	syncTimeout = 10 * time.Second
	// syncChanges is the number of changes after which a reply takes in no
	// further record. The rest is asked for again.
	syncChanges = 50_000
	// namesEvery is how often names are compared while records keep differing.
	namesEvery = 10 * time.Second
	// mergeBatch is the number of entries merged under one hold of the lock.
	mergeBatch = 1024
)

// A syncRequest says what its sender has.
type syncRequest struct {
	Versions map[string]uint64 `json:"versions,omitempty"` // of the records that it wants
	Sums     []uint64          `json:"sums,omitempty"`     // of its first buckets
}

// A syncReply holds what the sender of a request lacks.
type syncReply struct {
	Updates []update `json:"updates,omitempty"`
	More    bool     `json:"more,omitempty"` // some updates were left out
	Entries []entry  `json:"entries,omitempty"`
	Digest  digest   `json:"digest"`
	// Strangers says that the replier knows members that the request left out.
	Strangers bool `json:"strangers,omitempty"`
}

func (v *view) answer(req syncRequest) syncReply {
	reply := syncReply{Entries: v.table.differing(req.Sums), Digest: v.digest()}
	changes := 0
	for member := range v.records {
		version, wanted := req.Versions[member]
		switch {
		case !wanted:
			reply.Strangers = true
		case changes >= syncChanges:
			reply.More = true
		default:
			if u, ok := v.since(member, version); ok {
				reply.Updates = append(reply.Updates, u)
				changes += len(u.Changes)
			}
		}
	}
	return reply
}

func (m *Member) serveSync(_ context.Context, request []byte) ([]byte, error) {
	var req syncRequest
	if err := json.Unmarshal(request, &req); err != nil {
		return nil, err
	}
	m.mu.Lock()
	reply := m.view.answer(req)
	m.mu.Unlock()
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
		p, compare := m.claim()
		if p == nil {
			continue
		}
		poke(m.due) // another worker may find another peer
		ctx, cancel := context.WithTimeout(m.ctx, syncTimeout)
		var err error
		if compare {
			err = m.compare(ctx, p)
		} else {
			err = m.fetch(ctx, p)
		}
		cancel()
		m.mu.Lock()
		p.busy = false
		m.comparing = m.comparing && !compare
		if err != nil {
			p.retryAt = time.Now().Add(tick)
			m.log.Debug("GOSSIP: sync failed", "member", p.name, "err", err)
		}
		m.checkSettled()
		m.mu.Unlock()
		poke(m.due)
	}
}

// claim picks a peer to compare views with, which is done with one at a time,
// or else one whose record is behind.
func (m *Member) claim() (_ *peer, compare bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for _, p := range m.peers {
		switch {
		case p.busy || now.Before(p.retryAt):
		case !m.comparing && (p.differs || !m.compared):
			p.busy, p.differs, m.comparing = true, false, true
			return p, true
		case p.heard > m.view.records[p.name].version:
			p.busy = true
			return p, false
		}
	}
	return nil, false
}

// fetch brings a peer's own record up to date, and the policies with it.
func (m *Member) fetch(ctx context.Context, p *peer) error {
	m.mu.Lock()
	var had uint64
	if r := m.view.records[p.name]; r != nil {
		had = r.version
	}
	p.heard = had // a later hint raises it again
	req := syncRequest{Versions: map[string]uint64{p.name: had}, Sums: []uint64{m.view.table.sums[policyBucket]}}
	m.mu.Unlock()
	reply, err := m.pull(ctx, p, req)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		p.heard = max(p.heard, had+1)
	} else if len(reply.Updates) > 0 && reply.Updates[0].From == 0 {
		// A whole record leaves out the entries that its member wrote or saved.
		d := m.view.digest()
		p.differs = p.differs || d.Records == reply.Digest.Records && d != reply.Digest
	}
	return err
}

// compare takes from a peer all that it has and this member lacks.
//
// Most names arrive with the records that hold them, so they are compared
// only when the records agree, or have not for a long time.
func (m *Member) compare(ctx context.Context, p *peer) error {
	var reply syncReply
	for more := true; more; more = reply.More {
		m.mu.Lock()
		req := syncRequest{Versions: m.view.versions(), Sums: []uint64{m.view.table.sums[policyBucket]}}
		m.mu.Unlock()
		var err error
		if reply, err = m.pull(ctx, p, req); err != nil {
			return err
		}
	}
	if reply.Strangers {
		// memberlist's news of them was lost, and its own repair is slow.
		if _, err := m.list.Join([]string{p.address}); err != nil {
			return err
		}
	}
	m.mu.Lock()
	ours, sums, first := m.view.digest(), m.view.table.sums, !m.compared
	overdue := time.Since(m.namesAt) > namesEvery
	ripe := ours.Records == reply.Digest.Records && time.Since(m.view.refusedAt) > namesEvery
	m.mu.Unlock()
	if ours.Names != reply.Digest.Names {
		if !first && !overdue && !ripe {
			return nil
		}
		if _, err := m.pull(ctx, p, syncRequest{Sums: sums[:]}); err != nil {
			return err
		}
	}
	m.mu.Lock()
	m.compared, m.namesAt = true, time.Now()
	m.mu.Unlock()
	if first {
		m.sendDigestTo(p.address) // it may lack what this member saved
	}
	return nil
}

// pull asks a peer for what req lacks, and takes it in.
func (m *Member) pull(ctx context.Context, p *peer, req syncRequest) (syncReply, error) {
	var reply syncReply
	b, err := m.call(ctx, p.address, p.name, serviceSync, encode(req))
	if err == nil {
		err = json.Unmarshal(b, &reply)
	}
	if err != nil {
		return reply, err
	}
	m.absorb(reply)
	return reply, nil
}

func (m *Member) absorb(reply syncReply) {
	for batch := range slices.Chunk(reply.Entries, mergeBatch) {
		m.edit(func(v *view, now time.Time) {
			for _, e := range batch {
				v.merge(e, now)
			}
		})
	}
	for _, u := range reply.Updates {
		m.edit(func(v *view, now time.Time) { v.receive(u, now) })
	}
}

// checkSettled ends the first sync, if it is complete. The caller holds mu.
func (m *Member) checkSettled() {
	if !m.compared || m.isSettled() {
		return
	}
	for _, r := range m.view.records {
		if r.version == 0 {
			return
		}
	}
	poke(m.synced)
}
