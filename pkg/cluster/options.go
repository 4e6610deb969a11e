package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/millrace/millrace/pkg/policy"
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

	// Save, if set, stores the member's identity, policies, names and peers
	// durably. Calls never overlap, and none comes before [Member.Start].
	Save func(state []byte) error
	// Saved is the state that Save last stored, if any.
	Saved []byte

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

func splitAddress(address string) (host string, port uint16, err error) {
	host, text, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	n, err := strconv.ParseUint(text, 10, 16)
	return host, uint16(n), err
}

// bindAddress returns the address for the gossip listener.
func (o *Options) bindAddress() (string, error) {
	if o.Gossip.Address != "" {
		return o.Gossip.Address, nil
	}
	host, port, err := splitAddress(o.TCPAddress)
	switch {
	case err != nil && o.Role == Lookupd: // no TCP listener, or a unix socket
		return "0.0.0.0:5160", nil
	case err != nil:
		return "0.0.0.0:5150", nil
	case port == 0:
		return o.TCPAddress, nil
	case port > 65535-1000:
		return "", fmt.Errorf("TCP port %d leaves no default gossip port 1000 above it: set --gossip-address", port)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port)+1000)), nil
}

// advertiseAddress returns the literal address that peers are told to use.
func (o *Options) advertiseAddress(bound netip.AddrPort) (netip.AddrPort, error) {
	port := bound.Port()
	if given := o.Gossip.AdvertiseAddress; given != "" {
		host, p, err := splitAddress(given)
		if err != nil {
			host, p = strings.Trim(given, "[]"), 0
		}
		ip, ok := pickIP(host)
		if !ok {
			return bound, fmt.Errorf("--gossip-advertise-address %q: want HOST or HOST:PORT, with a host that resolves to an address that peers can reach", given)
		}
		return netip.AddrPortFrom(ip, cmp.Or(p, port)), nil
	}
	if ip := bound.Addr().Unmap(); !ip.IsUnspecified() {
		return netip.AddrPortFrom(ip, port), nil
	}
	// Many systems map their own name to loopback, which is of no use to peers.
	ip, ok := pickIP(o.Node.BroadcastAddress)
	if ok && (!ip.IsLoopback() || o.Node.BroadcastAddress != o.Node.Hostname) {
		return netip.AddrPortFrom(ip, port), nil
	}
	if ip, ok = privateIP(); !ok {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		o.Logger.Warn("GOSSIP: found no address for other hosts to reach; advertising loopback. Set --gossip-advertise-address")
	}
	return netip.AddrPortFrom(ip, port), nil
}

// pickIP resolves host, preferring IPv4.
func pickIP(host string) (best netip.Addr, ok bool) {
	ips, _ := net.LookupIP(host) // a failure leaves nothing to pick
	for _, raw := range ips {
		ip, _ := netip.AddrFromSlice(raw)
		if ip = ip.Unmap(); !ip.IsUnspecified() && (!best.IsValid() || ip.Is4() && !best.Is4()) {
			best = ip
		}
	}
	return best, best.IsValid()
}

func privateIP() (netip.Addr, bool) {
	addrs, _ := net.InterfaceAddrs() // a failure leaves nothing to pick
	for _, a := range addrs {
		if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsPrivate() {
			return p.Addr(), true
		}
	}
	return netip.Addr{}, false
}
