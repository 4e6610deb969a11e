package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/ctxtime"
)

const (
	// joinsPerRound bounds the addresses of one seed, and the remembered
	// peers, that are tried at once.
	joinsPerRound = 8
	// Rounds start out firstRejoin apart, for daemons that start together,
	// and slow down to lastRejoin.
	firstRejoin = 100 * time.Millisecond
	lastRejoin  = time.Second
	// resolveEvery is how often the seeds are resolved again while all of
	// them are members.
	resolveEvery = 5 * time.Second
)

// rememberLocked notes a peer's address, unless it is now this member's.
func (m *Member) rememberLocked(c contact) {
	if c.Address != m.opts.Node.RemoteAddress && m.book.add(c) {
		m.requestSaveLocked()
	}
}

// forgetPeersLocked drops those that went long ago, but no contact while the member
// waits for the policies.
func (m *Member) forgetPeersLocked(now time.Time) {
	for _, p := range m.peers {
		m.rememberLocked(contact{Identity: view.IdentityOf(p.name), Address: p.address, Seen: now})
	}
	if m.wait.basis != nil {
		m.book.expire(now)
	}
	m.departed = slices.DeleteFunc(m.departed, func(d Peer) bool { return now.Sub(d.Since) > departedLifetime })
}

// rejoin keeps trying the seeds and remembered peers that are not members.
// memberlist forgets the dead, so nothing else would heal a long partition.
// Each seed has its own loop, so that a slow one holds up no other.
func (m *Member) rejoin() {
	var wg sync.WaitGroup
	defer wg.Wait()
	var others atomic.Int64 // sources that may lead to another member
	others.Store(int64(len(m.opts.Gossip.Join)) + 1)
	source := func(round func() (onlySelf bool, rest time.Duration)) {
		ruleOut := sync.OnceFunc(func() {
			if others.Add(-1) == 0 {
				notify(m.synced)
				m.lock()
				defer m.unlock()
				m.wait.seedless = true
				m.maybeEndWaitLocked()
			}
		})
		for pause := firstRejoin; ; pause = min(2*pause, lastRejoin) {
			onlySelf, rest := round()
			if onlySelf {
				ruleOut()
			}
			if !ctxtime.Sleep(m.ctx, max(pause, rest)) {
				return
			}
		}
	}
	for _, seed := range m.opts.Gossip.Join {
		wg.Go(func() { source(func() (bool, time.Duration) { return m.trySeed(seed) }) })
	}
	source(func() (bool, time.Duration) { return m.tryContacts(), 0 })
}

// trySeed joins those addresses of a seed that are not members yet.
func (m *Member) trySeed(seed string) (onlySelf bool, rest time.Duration) {
	host, port, _ := splitAddress(seed) // checked by New
	ctx, cancel := context.WithTimeout(m.ctx, streamTimeout)
	ips, err := m.opts.resolve(ctx, "ip", host)
	cancel()
	if err != nil {
		m.cannotJoin(seed, err)
		return false, 0
	}
	var targets []contact
	for _, ip := range ips {
		targets = append(targets, contact{Address: netip.AddrPortFrom(ip.Unmap(), port).String()})
	}
	self, joined, err := m.tryJoinAll(targets)
	if self+joined > 0 {
		m.reachedSeed()
	}
	if err == nil {
		return self > 0 && joined == 0, resolveEvery
	}
	if self+joined == 0 || errors.Is(err, errOtherCluster) { // "localhost" may stand for an address that nobody listens on
		m.cannotJoin(seed, err)
	}
	return self > 0 && joined == 0 && ips[0].IsLoopback(), 0
}

func (m *Member) cannotJoin(seed string, err error) {
	if m.ctx.Err() == nil {
		m.log.warnThrottled(seed+" "+errorClass(err), "GOSSIP: cannot join; will keep trying", "join", seed, "err", err)
	}
}

// errorClass tells a peer that is not up yet from one that will never do,
// so that the warning for the first does not silence that for the second.
func errorClass(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Op // its text has a different local port each time
	}
	return err.Error()
}

// tryContacts joins remembered peers, and reports whether there are none.
func (m *Member) tryContacts() (none bool) {
	m.lock()
	none = len(m.book.contacts) == 0
	var targets []contact
	for _, c := range m.book.contacts {
		// One that has long been away is tried less often.
		if len(m.peers) == 0 || time.Since(c.Seen) < departedLifetime || rand.N(30) == 0 {
			targets = append(targets, c)
		}
	}
	m.unlock()
	_, _, _ = m.tryJoinAll(targets) // they are known to be away
	return none
}

// tryJoinAll tries some of the targets that are not members. It counts those
// that are this member and those that are others, and returns one failure.
func (m *Member) tryJoinAll(targets []contact) (self, joined int, failure error) {
	live := m.addresses()
	all := len(targets)
	targets = slices.DeleteFunc(targets, func(c contact) bool { return slices.Contains(live, c.Address) })
	joined = all - len(targets)
	rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, c := range targets[:min(len(targets), joinsPerRound)] {
		wg.Go(func() {
			isSelf, err := m.tryJoin(c)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err != nil:
				if !errors.Is(failure, errOtherCluster) {
					failure = err
				}
			case isSelf:
				self++
			default:
				joined++
			}
		})
	}
	wg.Wait()
	return self, joined, failure
}

// A hello introduces a member to another, and is also the answer.
type hello struct {
	Member  string       `json:"member"`
	Cluster view.Lineage `json:"cluster"`
	// Wanted is the identity that the caller expects, if it expects one.
	Wanted string `json:"wanted,omitempty"`
	// Seeds is the caller's [view.Profile.Seeds], if that list is what led it here.
	Seeds string `json:"seeds,omitempty"`
	// Wary says that another cluster has answered at this address before. If
	// a member of none does now, it is probably that cluster's, restarted.
	Wary bool `json:"wary,omitempty"`
}

// refuses reports whether the caller that sent h, and a member of l, stay apart.
func (h hello) refuses(l view.Lineage) bool { return l.Foreign(h.Cluster) || h.Wary && !l.Founded }

// wants reports whether a member is the one that the caller is looking for.
func (h hello) wants(member string) bool {
	return h.Wanted == "" || h.Wanted == view.IdentityOf(member)
}

// tryJoin asks who is at an address, which gives a clear error where memberlist
// would not, and joins it. If c has an identity it must be the same: the
// address may have passed to a daemon of another cluster.
func (m *Member) tryJoin(c contact) (self bool, err error) {
	ctx, cancel := context.WithTimeout(m.ctx, streamTimeout)
	defer cancel()
	m.lock()
	ours := hello{Member: m.view.Member(), Cluster: m.lineage, Wanted: c.Identity, Wary: m.book.refusedBy[c.Address]}
	if c.Identity == "" {
		ours.Seeds = m.view.Profile(m.view.Member()).Seeds
	}
	m.unlock()
	reply, err := m.streams.Call(ctx, stream.Target{Address: c.Address}, serviceHello, encode(ours))
	if err != nil {
		return false, err
	}
	var theirs hello
	if json.Unmarshal(reply, &theirs) != nil {
		theirs.Member = string(reply) // a member that has no lineage answers with its name
	}
	if theirs.Member == m.view.Member() || !ours.wants(theirs.Member) {
		return theirs.Member == m.view.Member(), nil
	}
	m.lock()
	if ours.refuses(theirs.Cluster) || m.mergeLineageLocked(theirs.Cluster) != nil {
		m.book.noteRefusal(c.Address)
		m.unlock()
		return false, errOtherCluster
	}
	delete(m.book.refusedBy, c.Address)
	skip := m.left || m.peers[theirs.Member] != nil
	m.unlock()
	if !skip {
		m.advertise()
		_, err = m.list.Join([]string{c.Address})
	}
	return false, err
}

func (m *Member) serveHello(_ context.Context, request []byte) ([]byte, error) {
	if len(request) == 0 { // the caller has no lineage, and takes the reply for a name
		return []byte(m.view.Member()), nil
	}
	var theirs hello
	if err := json.Unmarshal(request, &theirs); err != nil {
		return nil, err
	}
	m.lock()
	switch {
	case !theirs.wants(m.view.Member()):
	case !theirs.refuses(m.lineage) || m.lineage.Founded && m.startedFromLocked(theirs.Seeds):
		m.setLineageLocked(m.lineage.Joined(theirs.Cluster))
	default:
		m.log.warnThrottled("foreign", "GOSSIP: refused a member of another cluster", "member", theirs.Member)
	}
	ours := hello{Member: m.view.Member(), Cluster: m.lineage}
	m.unlock()
	m.advertise()
	return encode(ours), nil
}
