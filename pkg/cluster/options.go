package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/replication"
)

// Gossip holds the daemons' gossip flags. Gossip is on if Address or Join is set.
type Gossip struct {
	// Address is the host:port to listen on, for TCP and UDP. Port 0 picks one.
	Address string
	// AdvertiseAddress is the host, or host:port, at which other members
	// reach this one, if that is not the address it listens on.
	AdvertiseAddress string
	// Join holds the host:port of any members, which may include this one.
	// A name stands for all its addresses, and is resolved again and again.
	Join []string
	// ClusterName keeps clusters apart: members with different names
	// ignore each other.
	ClusterName string
	// KeyFile holds AES keys in base64, one a line. The first encrypts.
	KeyFile string
}

func (g Gossip) enabled() bool { return g.Address != "" || len(g.Join) > 0 }

// Options configure a [Member].
type Options struct {
	// Role is the kind of daemon. Only an [NSQD] is listed for clients.
	Role Role
	// Node describes the daemon. The member fills in RemoteAddress and, if
	// they are empty, Hostname, BroadcastAddress and the versions.
	Node Node
	// Capabilities name what the daemon can do, and reach other members as [Peer.Capabilities].
	Capabilities []string
	// Copies, if set, describes the daemon's copies of replicated volumes.
	Copies func() []replication.Copy
	// OwnVolume, if set, returns the id of the daemon's own volume, founded if need be.
	OwnVolume func(context.Context) (id string, err error)
	// Leftovers, if set, counts the messages that the daemon serves from outside
	// their homes, in the topics that match a pattern.
	Leftovers func(pattern string) int64
	// Unfinished, if set, counts the messages that would wait on the daemon's disk if it stopped now.
	Unfinished func() int64
	// Gossip says where the member listens, and whom it joins.
	Gossip Gossip
	// TCPAddress is the daemon's TCP address as configured. Without a gossip
	// address the member listens on its host, 1000 ports higher.
	TCPAddress string
	// RequireKey refuses to gossip without a key. Members trust each other,
	// so a daemon that restricts its clients must set it.
	RequireKey bool

	// LocalPolicies are the daemon's own defaults, below the cluster's.
	LocalPolicies []policy.Policy
	// OnPolicies, if set, is called by [New], and after each change before
	// the change is acknowledged. Calls never overlap.
	OnPolicies func(*policy.Set)
	// OnCurrent, if set, is called after [Member.Current] has changed. If there
	// is nobody to wait for, the first call comes before [Member.Start] returns.
	// Calls never overlap.
	OnCurrent func(current bool)
	// OnRevival, if set, is called for a channel that the daemon should make.
	OnRevival func(Revival)

	// Save, if set, stores the member's identity, policies, names and peers
	// durably. Calls never overlap, and none comes before [Member.Start].
	Save func(state []byte) error
	// Saved is the state that Save last stored, if any.
	Saved []byte
	// Lost says that a state was once saved, and cannot be had.
	Lost bool

	// Logger may be nil, which discards.
	Logger *slog.Logger

	// Tests replace these.
	probeEvery time.Duration
	resolve    func(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func (o *Options) check() error {
	g := o.Gossip
	switch {
	case o.Role != NSQD && o.Role != Lookupd:
		return fmt.Errorf("role %q is neither %s nor %s", o.Role, NSQD, Lookupd)
	case !g.enabled():
		return nil
	case o.RequireKey && g.KeyFile == "":
		return errors.New("a daemon with AUTH, required TLS or tokens gossips only with a --gossip-key-file, as members trust each other")
	case len(g.ClusterName) > memberlist.LabelMaxSize:
		return fmt.Errorf("--cluster-name is longer than %d bytes", memberlist.LabelMaxSize)
	}
	for _, seed := range g.Join {
		if host, port, err := splitAddress(seed); err != nil || host == "" || port == 0 {
			return fmt.Errorf("--join %q: want the HOST:PORT of a member's gossip listener, such as 10.0.0.1:5160", seed)
		}
	}
	return nil
}
