// Package nsqd is the message broker, for programs that embed it. The nsqd
// command is this package plus flags and signals. docs/embedding.md shows it in
// an application's tests.
//
// [New] claims everything that can be refused, so that a bad option, a taken
// port or a locked directory is reported before anything is changed. [Daemon.Run]
// recovers the data, serves, and then closes the ports and unlocks the directory.
//
// Invariant: the data directory is locked from New until Run returns, and no
// client reaches the broker before it has recovered or after it has closed.
package nsqd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/edge/drain"
	"github.com/millrace/millrace/nsqd/internal/edge/httpd"
	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/edge/registry"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
)

// A Daemon is one nsqd. Its methods are safe for concurrent use.
type Daemon struct {
	o       Options
	dir     string
	started time.Time
	ran     atomic.Bool

	// What New claimed. It does not change afterwards.
	lock             io.Closer
	tcp, http, https net.Listener // the last two may be nil
	security         security
	auth             *auth.Client // nil without AUTH
	guard            *httpapi.Guard
	registry         *registry.Registry
	leave            func() error // closes the registry, once

	// The registry exists before the broker that it reports to. It is quiet
	// from New until Run starts it, which is after the broker is here.
	policies atomic.Pointer[policy.Set]
	broker   atomic.Pointer[node.Node]

	drainer atomic.Pointer[drain.Drainer] // set by Run before it lets clients in
}

// New checks the options, locks the data directory and binds the ports. Clients
// may connect as soon as it returns, and wait until [Daemon.Run] serves them.
// Run must be called, if only with a cancelled context, to release all that.
func New(o Options) (*Daemon, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	o.complete()
	d := &Daemon{o: o, dir: cmp.Or(o.DataPath, "."), started: time.Now()}
	for _, claim := range []func() error{d.lockDirectory, d.loadCredentials, d.listen, d.makeGuard, d.makeRegistry} {
		if err := claim(); err != nil {
			_ = d.release() // the first error is the one that matters
			return nil, err
		}
	}
	o.warn()
	return d, nil
}

func (d *Daemon) lockDirectory() error {
	switch info, err := os.Stat(d.dir); {
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("--data-path: the directory %s does not exist", d.dir)
	case err != nil:
		return fmt.Errorf("--data-path: %w", err)
	case !info.IsDir():
		return fmt.Errorf("--data-path: %s is not a directory", d.dir)
	}
	lock, err := vfs.Lock(d.dir)
	if err != nil {
		return fmt.Errorf("--data-path: %w", err)
	}
	d.lock = lock
	if err := legacy.CheckFormat(vfs.OS(), d.dir); err != nil {
		return fmt.Errorf("--data-path: %w", err)
	}
	return nil
}

func (d *Daemon) loadCredentials() (err error) {
	if d.security, err = loadSecurity(&d.o); err != nil || len(d.o.AuthHTTPAddresses) == 0 {
		return err
	}
	d.auth, err = auth.New(auth.Config{
		Addresses:      d.o.AuthHTTPAddresses,
		Method:         d.o.AuthHTTPRequestMethod,
		ConnectTimeout: d.o.HTTPClientConnectTimeout,
		RequestTimeout: d.o.HTTPClientRequestTimeout,
		RootCAs:        d.security.roots,
		MinTLSVersion:  d.o.TLSMinVersion,
	})
	if err != nil {
		return fmt.Errorf("--auth-http-address: %w", err)
	}
	return nil
}

func (d *Daemon) listen() (err error) {
	if d.tcp, err = listen("tcp-address", d.o.TCPAddress); err != nil {
		return err
	}
	if d.http, err = listen("http-address", d.o.HTTPAddress); err != nil {
		return err
	}
	if d.security.server != nil {
		d.https, err = listen("https-address", d.o.HTTPSAddress)
	}
	d.o.BroadcastTCPPort = cmp.Or(d.o.BroadcastTCPPort, portOf(d.tcp, 0))
	d.o.BroadcastHTTPPort = cmp.Or(d.o.BroadcastHTTPPort, portOf(d.http, 0))
	return err
}

func (d *Daemon) makeGuard() (err error) {
	rules := httpapi.GuardOptions{
		TokenFile:   d.o.TokenFile,
		Open:        d.o.HTTPOpen,
		GossipKey:   d.o.Gossip.KeyFile != "",
		TLSRequired: d.o.TLSRequired != TLSOptional,
		HTTPSPort:   portOf(d.https, 0),
	}
	if d.auth != nil {
		rules.Secrets = httpd.Secrets(d.auth)
	}
	if d.guard, err = httpapi.NewGuard(rules); err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	return nil
}

func (d *Daemon) makeRegistry() (err error) {
	o := &d.o
	used, err := d.hasTopics()
	if err != nil {
		return fmt.Errorf("--data-path: %w", err)
	}
	d.registry, err = registry.New(registry.Options{
		FS:     vfs.OS(),
		Dir:    d.dir,
		Used:   used,
		Logger: o.Logger,
		Node: cluster.Node{
			BroadcastAddress: o.BroadcastAddress,
			TCPPort:          o.BroadcastTCPPort,
			HTTPPort:         o.BroadcastHTTPPort,
			TopologyRegion:   o.TopologyRegion,
			TopologyZone:     o.TopologyZone,
			Weight:           o.Weight,
		},
		Gossip:         o.Gossip,
		TCPAddress:     o.TCPAddress,
		RequireKey:     d.auth != nil || o.TLSRequired != TLSOptional || o.TokenFile != "",
		Lookupds:       slices.Clone(o.LookupdAddresses),
		ConnectTimeout: o.HTTPClientConnectTimeout,
		RequestTimeout: o.HTTPClientRequestTimeout,
		LocalPolicies:  o.Policies,
		HoldReplicas:   o.HoldReplicas,
		OnPolicies:     d.setPolicies,
		OnCurrent:      d.setCurrent,
		OwnVolume:      func(ctx context.Context) (string, error) { return d.broker.Load().OwnVolume(ctx) },
		Leftovers:      d.countLeftovers,
		Unfinished:     d.countUnfinished,
		OnRevival:      func(r cluster.Revival) { d.broker.Load().Revive(r.Topic, r.Channel, r.Missed) },
	})
	if err == nil {
		d.leave = sync.OnceValue(d.registry.Close)
		d.registry.Member().SetTokens(d.guard.TokenDigest())
	}
	return err
}

// hasTopics reports whether the data directory holds topics that nsqd has
// served, unlike those of an unfinished import from stock NSQ.
func (d *Daemon) hasTopics() (bool, error) {
	topics, err := vfs.OS().List(filepath.Join(d.dir, node.TopicsDir))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return false, err
	}
	importing, err := legacy.Importing(vfs.OS(), d.dir)
	return len(topics) > 0 && !importing, err
}

func (d *Daemon) setCurrent(current bool) {
	if b := d.broker.Load(); current {
		b.Settle()
	} else {
		b.Unsettle()
	}
}

func (d *Daemon) setPolicies(set *policy.Set) {
	d.policies.Store(set)
	if b := d.broker.Load(); b != nil {
		b.SetPolicies(set)
	}
}

// countLeftovers counts the messages that wait here, outside the homes of the topics that match a pattern.
func (d *Daemon) countLeftovers(pattern string) (count int64) {
	set := d.policies.Load()
	for _, t := range d.broker.Load().Stats(broker.StatsFilter{}) {
		home := set.Home(t.Name).Volume
		if home == "" || !policy.Match(pattern, t.Name) {
			continue
		}
		if len(t.Parts) == 0 { // it is all in the local volume
			count += t.UnreplicatedDepth
		}
		for _, part := range t.Parts {
			if part.Volume != home {
				count += part.Depth
			}
		}
	}
	return count
}

// countUnfinished counts the messages that would outlast the process.
func (d *Daemon) countUnfinished() int64 {
	_, count := drain.Blockers(d.broker.Load().Stats(broker.StatsFilter{}))
	return count
}

// release closes whatever is open. The registry goes before the broker, whose
// closing must not look to the cluster like deleting, and the lock goes last.
func (d *Daemon) release() (err error) {
	for _, l := range []net.Listener{d.tcp, d.http, d.https} {
		if l != nil {
			l.Close() // its server may have done so already
		}
	}
	if d.auth != nil {
		d.auth.Close()
	}
	if d.leave != nil {
		err = d.leave()
	}
	if b := d.broker.Load(); b != nil {
		err = errors.Join(err, b.Close())
	}
	if d.lock != nil {
		err = errors.Join(err, d.lock.Close())
	}
	return err
}

// TCPAddr returns the address at which the daemon takes NSQ clients.
func (d *Daemon) TCPAddr() net.Addr { return d.tcp.Addr() }

// HTTPAddr returns the address of the HTTP API, or nil if it is off.
func (d *Daemon) HTTPAddr() net.Addr { return addrOf(d.http) }

// HTTPSAddr returns the address of the HTTPS API, or nil if it is off.
func (d *Daemon) HTTPSAddr() net.Addr { return addrOf(d.https) }

// GossipAddr returns the address at which other members can join this one, or
// nil if gossip is off.
func (d *Daemon) GossipAddr() net.Addr { return d.registry.Member().Addr() }

// Reload reads the token file, the TLS certificate and the gossip keys again.
// Whichever of them cannot be read stays as it was, and is named in the error.
func (d *Daemon) Reload() error {
	err := errors.Join(d.guard.Reload(), d.registry.Member().ReloadKeys())
	d.registry.Member().SetTokens(d.guard.TokenDigest())
	if d.security.certificate != nil {
		err = errors.Join(err, d.security.certificate.Reload())
	}
	return err
}
