// Package registry is nsqd's side of discovery. It announces the node's
// topics and channels by gossip and to V1 lookupds, finds the channels that a
// new topic should have, and keeps the cluster's policies and names on disk.
// It also connects the node's replicated volumes to their other copies.
//
// Invariant: [Registry.Added] and [Registry.Removed] wait for neither the
// network nor the disk and call nothing back, so the broker may hold its locks.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/replication"
	"github.com/millrace/millrace/pkg/version"
)

// maxLookupds bounds the V1 addresses.
const maxLookupds = 64

// Options configure a [Registry].
type Options struct {
	FS     vfs.FS
	Dir    string // the data directory
	Logger *slog.Logger

	// Node is what clients are told: the broadcast address and ports.
	Node cluster.Node
	// Used says that nsqd has run on Dir before, and so has saved a state there.
	Used bool
	// Gossip and the fields under it are as in [cluster.Options].
	Gossip        cluster.Gossip
	TCPAddress    string
	RequireKey    bool
	LocalPolicies []policy.Policy
	OnPolicies    func(*policy.Set)
	OnCurrent     func(current bool)
	OnRevival     func(cluster.Revival)
	OwnVolume     func(context.Context) (string, error)
	Leftovers     func(pattern string) int64
	Unfinished    func() int64

	// HoldReplicas offers the node as a place for copies of others' volumes.
	HoldReplicas bool

	// Lookupds are the V1 addresses to register with.
	Lookupds []string
	// ConnectTimeout and RequestTimeout bound asking one of them for a
	// topic's channels. Zero means 2 and 5 seconds.
	ConnectTimeout, RequestTimeout time.Duration

	// Tests replace these.
	exchangeTimeout time.Duration
	dial            func(ctx context.Context, network, address string) (net.Conn, error)
}

// A Registry is the broker's directory. It is safe for concurrent use.
type Registry struct {
	opts   Options
	member *cluster.Member
	client *http.Client
	ctx    context.Context // ends at Close
	stop   context.CancelFunc
	wg     sync.WaitGroup

	replicas      atomic.Pointer[replica.Host] // nil until Replicate
	copiesChanged chan struct{}

	mu      sync.Mutex                 // also guards the links' queues
	held    map[string]map[string]bool // each topic's channels
	links   []*link
	started bool
}

// New loads the saved state, gives its policies to OnPolicies, and binds the
// gossip port. Open the broker next, and then call [Registry.Start].
func New(o Options) (*Registry, error) {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.RequestTimeout = cmp.Or(o.RequestTimeout, 5*time.Second)
	o.exchangeTimeout = cmp.Or(o.exchangeTimeout, exchangeTimeout)
	if o.dial == nil {
		o.dial = (&net.Dialer{Timeout: o.exchangeTimeout}).DialContext
	}
	hostname, _ := os.Hostname() // without one, the addresses must be given
	o.Node.Hostname = cmp.Or(o.Node.Hostname, hostname)
	o.Node.BroadcastAddress = cmp.Or(o.Node.BroadcastAddress, o.Node.Hostname)
	o.Node.Version, o.Node.MillraceVersion = version.NSQ, version.Millrace
	r := &Registry{
		opts: o, client: newClient(cmp.Or(o.ConnectTimeout, 2*time.Second)),
		held: map[string]map[string]bool{}, copiesChanged: make(chan struct{}, 1),
	}
	if err := r.SetLookupds(o.Lookupds); err != nil {
		return nil, fmt.Errorf("--lookupd-tcp-address: %w", err)
	}
	file := stateFile{o.FS, filepath.Join(o.Dir, fileName)}
	saved, lost, err := file.load(o.Logger, o.Used)
	if err != nil {
		return nil, err
	}
	capabilities := []string{replication.Capability}
	if o.HoldReplicas {
		capabilities = append(capabilities, replication.HoldsCapability)
	}
	r.member, err = cluster.New(cluster.Options{
		Role: cluster.NSQD, Node: o.Node, Gossip: o.Gossip, TCPAddress: o.TCPAddress, RequireKey: o.RequireKey,
		LocalPolicies: o.LocalPolicies, OnPolicies: o.OnPolicies, OnCurrent: o.OnCurrent, OnRevival: o.OnRevival,
		Save: file.save, Saved: saved, Lost: lost, Logger: o.Logger, Capabilities: capabilities,
		Copies: r.Copies, OwnVolume: o.OwnVolume, Leftovers: o.Leftovers, Unfinished: o.Unfinished,
	})
	if err != nil {
		return nil, err
	}
	r.ctx, r.stop = context.WithCancel(context.Background())
	return r, nil
}

// Start announces the node. By then [Registry.Added] must have been called for
// all that it holds: whatever else it held before counts as deleted.
func (r *Registry) Start() error {
	if err := r.member.Start(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = true
	for _, l := range r.links {
		r.openLocked(l)
	}
	return nil
}

func (r *Registry) settled() bool {
	select {
	case <-r.member.Settled():
		return true
	default:
		return false
	}
}

// Close takes the node off every list and saves the state. No callback runs
// after it returns.
func (r *Registry) Close() error {
	r.mu.Lock()
	r.started = false
	r.mu.Unlock()
	r.stop()
	r.member.Leave()
	err := r.member.Close()
	r.wg.Wait()
	r.client.CloseIdleConnections()
	return err
}

// Member returns the node's cluster member.
func (r *Registry) Member() *cluster.Member { return r.member }

// Added announces a channel or, if that is empty, a topic.
func (r *Registry) Added(topic, channel string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.member.Add(topic, channel); err != nil {
		r.opts.Logger.Error("GOSSIP: cannot announce a name", "topic", topic, "channel", channel, "err", err)
	}
	if r.held[topic] == nil {
		r.held[topic] = map[string]bool{}
	}
	if channel != "" {
		r.held[topic][channel] = true
	}
	r.enqueueLocked(command{topic: topic, channel: channel})
}

// Removed withdraws a channel or, if that is empty, a topic and its channels.
func (r *Registry) Removed(topic, channel string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.member.Remove(topic, channel)
	r.unregisterLocked(topic, channel)
}

// Withdrawn is Removed for a name that nobody has deleted.
func (r *Registry) Withdrawn(topic, channel string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.member.Withdraw(topic, channel)
	r.unregisterLocked(topic, channel)
}

func (r *Registry) unregisterLocked(topic, channel string) {
	if channel == "" {
		for _, c := range slices.Sorted(maps.Keys(r.held[topic])) {
			r.enqueueLocked(command{unregister: true, topic: topic, channel: c})
		}
		delete(r.held, topic)
	}
	delete(r.held[topic], channel)
	r.enqueueLocked(command{unregister: true, topic: topic, channel: channel})
}

// Lookupds returns the V1 addresses, and never nil.
func (r *Registry) Lookupds() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	addresses := []string{}
	for _, l := range r.links {
		addresses = append(addresses, l.address)
	}
	return addresses
}

// SetLookupds connects to the V1 addresses that are new and disconnects from
// those that are left out. After an error nothing has changed.
func (r *Registry) SetLookupds(addresses []string) error {
	if len(addresses) > maxLookupds {
		return fmt.Errorf("there are more than %d addresses", maxLookupds)
	}
	for _, a := range addresses {
		_, port, _ := net.SplitHostPort(a) // a failure leaves no port
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return fmt.Errorf("%q is not the HOST:PORT of nsqlookupd's TCP listener, such as 10.0.0.1:4160", a)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var links []*link
	for _, a := range addresses {
		isAt := func(l *link) bool { return l.address == a }
		if slices.ContainsFunc(links, isAt) {
			continue
		}
		if i := slices.IndexFunc(r.links, isAt); i >= 0 {
			links = append(links, r.links[i])
			continue
		}
		l := newLink(r, a)
		if links = append(links, l); r.started {
			r.openLocked(l)
		}
	}
	for _, l := range r.links {
		if !slices.Contains(links, l) && l.stop != nil {
			l.stop()
		}
	}
	r.links = links
	return nil
}

// openLocked starts a link.
func (r *Registry) openLocked(l *link) {
	ctx, stop := context.WithCancel(r.ctx)
	l.stop = stop
	r.wg.Go(func() { l.run(ctx) })
}

// enqueueLocked passes a command to every link.
func (r *Registry) enqueueLocked(c command) {
	for _, l := range r.links {
		l.enqueue(c)
	}
}
