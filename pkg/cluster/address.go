package cluster

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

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
