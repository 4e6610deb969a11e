package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/cluster/internal/stream"
	"github.com/millrace/millrace/pkg/cluster/internal/view"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/version"
)

const (
	// tick is the period of a member's housekeeping: one digest, and at most
	// one save of changed names.
	tick = time.Second
	// sweepEvery is how often expired entries are freed.
	sweepEvery = time.Minute
	// settleLimit is how long a member waits for its first sync before it
	// goes on with the names that it saved.
	settleLimit = 10 * time.Minute
)

// A Member is one daemon's part in a cluster. It is safe for concurrent use.
type Member struct {
	opts    Options
	log     *throttledLogger
	ring    *memberlist.Keyring // nil without a gossip key
	streams *stream.Endpoint
	port    *transport             // nil with gossip off
	list    *memberlist.Memberlist // nil until Start
	ctx     context.Context        // ends at Close
	stop    context.CancelFunc
	wg      sync.WaitGroup
	settled chan struct{}
	settle  func()    // closes settled, once
	goodbye sync.Once // spent by Leave or Close, whichever is first

	inbox   chan []byte   // packets from peers
	changed chan struct{} // the own record has changed
	due     chan struct{} // some peer may need a sync
	dirty   chan struct{} // the policies or the peers have changed
	synced  chan struct{} // the first sync is complete
	waited  chan struct{} // a wait for current policies has begun or ended

	// These are locked before mu, and announcing before keeper.
	announcing  sync.Mutex
	keeper      keeper
	advertising sync.Mutex

	publish     *publishState
	reportFull  sync.Once
	heldLookups chan struct{} // holds a token for each

	// mu guards the rest, and is taken with lock and unlock.
	// memberlist's callbacks take it, so it is never held
	// while calling memberlist.
	mu           sync.Mutex
	view         *view.View
	peers        map[string]*peer // the other live members, by name
	departed     []Peer           // oldest first
	book         addressBook
	lineage      view.Lineage
	firstSeeds   string // the key of the seed list that the node first started from
	unadvertised bool   // memberlist has yet to be told of a change to lineage
	wait         wait
	wasHeld      []view.Name // what the daemon held when the state was saved
	announced    uint64      // the own record's version at the last announcement
	stateEdits   uint64      // counts changes to what is saved beside the entries
	namesAt      time.Time   // when names were last compared
	comparing    bool        // views are being compared with a peer
	compared     bool        // all entries have been compared with some peer's
	started      bool
	left         bool

	compiled        compiled
	profilesChanged chan struct{} // closed and replaced when any does
}

// New returns a member that has loaded its saved state and bound its gossip
// port, which only [Member.Close] releases. Tell it what the daemon holds, then
// call [Member.Start].
func New(o Options) (*Member, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.probeEvery = cmp.Or(o.probeEvery, probeEvery)
	if o.resolve == nil {
		o.resolve = net.DefaultResolver.LookupNetIP
	}
	hostname, _ := os.Hostname() // without one, the addresses must be given
	o.Node.Hostname = cmp.Or(o.Node.Hostname, hostname)
	o.Node.BroadcastAddress = cmp.Or(o.Node.BroadcastAddress, o.Node.Hostname)
	o.Node.Version = cmp.Or(o.Node.Version, version.NSQ)
	o.Node.MillraceVersion = cmp.Or(o.Node.MillraceVersion, version.Millrace)
	saved, err := decodeState(o.Saved)
	if err != nil {
		return nil, err
	}
	o.Saved = nil
	m := &Member{
		opts:    o,
		log:     &throttledLogger{Logger: o.Logger},
		publish: newPublishState(),
		settled: make(chan struct{}),
		inbox:   make(chan []byte, maxInbox),
		changed: make(chan struct{}, 1),
		due:     make(chan struct{}, 1),
		dirty:   make(chan struct{}, 1),
		synced:  make(chan struct{}, 1),
		waited:  make(chan struct{}, 1),
		lineage: view.NewLineage(),
		peers:   map[string]*peer{},
		book:    newAddressBook(),

		heldLookups:     make(chan struct{}, maxHeldLookups),
		profilesChanged: make(chan struct{}),
	}
	m.settle = sync.OnceFunc(func() {
		close(m.settled)
		notify(m.waited)
	})
	name := m.newName(saved.Identity)
	m.streams = m.newEndpoint(name)
	m.opts.Node.RemoteAddress = o.Node.TCPAddress()
	if o.Gossip.enabled() {
		if err := m.bind(); err != nil {
			return nil, err
		}
	}
	m.ctx, m.stop = context.WithCancel(context.Background())
	self := view.Profile{Role: o.Role, Node: m.opts.Node, Capabilities: slices.Clone(o.Capabilities)}
	if saved.Seeds == seedsKey(o.Gossip.Join) {
		self.Seeds = saved.Seeds
	}
	m.view = view.New(name, self, time.Now())
	m.restore(saved, time.Now())
	m.refreshLocked() // nobody else has m yet
	m.applyPolicies()
	return m, nil
}

// newName joins an identity to a nonce: memberlist takes most of a minute to
// accept a known name at a new address. A member that saves nothing is
// identified by its HTTP address.
func (m *Member) newName(identity string) string {
	switch {
	case identity != "":
	case m.opts.Save == nil:
		identity = fmt.Sprintf("%016x", view.Hash(string(m.opts.Role), m.opts.Node.HTTPAddress(), m.opts.Node.TCPAddress()))
	default:
		identity = strings.ToLower(rand.Text()[:16])
	}
	return identity + "-" + strings.ToLower(rand.Text()[:8])
}

func (m *Member) bind() error {
	if path := m.opts.Gossip.KeyFile; path != "" {
		keys, err := readKeys(path)
		if err != nil {
			return err
		}
		if m.ring, err = memberlist.NewKeyring(keys, keys[0]); err != nil {
			return err
		}
		if err := m.streams.SetKeys(keys); err != nil {
			return err
		}
	}
	address, err := m.opts.bindAddress()
	if err != nil {
		return err
	}
	if m.port, err = listen(address); err != nil {
		return fmt.Errorf("--gossip-address %s: %w", address, err)
	}
	if m.port.advertise, err = m.opts.advertiseAddress(m.Addr().(*net.TCPAddr).AddrPort()); err != nil {
		return errors.Join(err, m.port.Shutdown())
	}
	m.opts.Node.RemoteAddress = m.port.advertise.String()
	return nil
}

// Start begins to gossip and to save. It joins in the background, and keeps
// trying. Call it once, before [Member.Leave] or [Member.Close].
func (m *Member) Start() error {
	m.lock()
	now := time.Now()
	m.view.DeleteUnheld(m.wasHeld, now)
	m.wasHeld = nil
	m.started, m.wait.since, m.wait.awakeAt = true, now, now
	alone := m.port == nil || len(m.opts.Gossip.Join)+len(m.book.contacts) == 0
	m.enrolLocked(now)
	m.maybeEndWaitLocked()
	m.reportWaitLocked(now)
	m.unlock()
	m.trySave() // before any topic is made, beside which a missing state counts as lost
	if m.port != nil {
		if err := m.startGossip(); err != nil {
			return err
		}
	}
	if alone {
		m.settle()
	}
	m.announceCurrent()
	m.wg.Go(m.persist)
	m.wg.Go(m.housekeep)
	return nil
}

func (m *Member) housekeep() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	start := time.Now()
	swept := start
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-m.publish.queued:
			m.applyQueue()
			continue
		case <-ticker.C:
		}
		if !m.isSettled() && time.Since(start) > settleLimit {
			m.log.Warn("GOSSIP: no member has answered; going on with the saved names", "waited", settleLimit)
			m.settle()
		}
		var refusal error
		m.edit(func(v *view.View, now time.Time) {
			m.checkFreezeLocked(now)
			m.pollLocked()
			m.reportWaitLocked(now)
			m.reportIncapableLocked()
			m.enrolLocked(now)
			v.Reassert(now)
			v.RecheckChannels()
			if now.Sub(swept) >= sweepEvery {
				v.Sweep(now)
				m.forgetPeersLocked(now)
				swept = now
			}
			refusal = v.TakeRefusal()
		})
		if refusal != nil {
			m.log.warnThrottled("refusal", "GOSSIP: an entry is held back", "err", refusal)
		}
		if m.port != nil {
			m.advertise()
			m.sendDigest()
			m.checkUDP(time.Now())
			notify(m.due)
		}
	}
}

// edit runs f on the view, and sets in motion what its changes call for.
func (m *Member) edit(f func(v *view.View, now time.Time)) {
	m.lock()
	defer m.unlock()
	v := m.view
	version, policies := v.OwnVersion(), v.PolicySum()
	f(v, time.Now())
	if v.OwnVersion() != version {
		notify(m.changed)
	}
	if v.PolicySum() != policies {
		notify(m.dirty)
	}
}

// try is edit for a change that can fail. An HTTP handler can return its
// error as it is.
func (m *Member) try(f func(v *view.View, now time.Time) error) (err error) {
	m.edit(func(v *view.View, now time.Time) { err = f(v, now) })
	if errors.Is(err, view.ErrFull) {
		return httpapi.Errorf(http.StatusInsufficientStorage, "CLUSTER_STATE_FULL", "%v", err)
	}
	return err
}

// Close stops the member and saves its state. Unless [Member.Leave] came
// first, its peers see a crash. Closing again does nothing.
func (m *Member) Close() error {
	m.goodbye.Do(func() {}) // memberlist panics if it is told to leave once shut down
	m.stop()
	m.streams.Close()
	if m.list != nil {
		_ = m.list.Shutdown() // it never fails
	} else if m.port != nil {
		_ = m.port.Shutdown() // nothing was sent
	}
	m.wg.Wait()
	err := m.save()
	m.lock()
	m.started = false
	m.unlock()
	return err
}

// Addr returns the address of the gossip listener, or nil with gossip off.
func (m *Member) Addr() net.Addr {
	if m.port == nil {
		return nil
	}
	return m.port.tcp.Addr()
}

// Settled returns a channel that is closed once the member has synced with
// some other, or knows that there is none, or has waited for ten minutes. That
// is enough for names. For policies, see [Member.Current].
func (m *Member) Settled() <-chan struct{} { return m.settled }

func (m *Member) isSettled() bool {
	select {
	case <-m.settled:
		return true
	default:
		return false
	}
}

// ReloadKeys reads the key file again. If that fails, the old keys stay.
func (m *Member) ReloadKeys() error {
	if m.ring == nil {
		return nil
	}
	keys, err := readKeys(m.opts.Gossip.KeyFile)
	if err != nil {
		return err
	}
	m.lock()
	defer m.unlock()
	return errors.Join(installKeys(m.ring, keys), m.streams.SetKeys(keys))
}
