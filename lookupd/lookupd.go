// Package lookupd is nsqlookupd, the daemon that tells clients where topics
// are, as a package that other programs can embed: [New] binds the ports, and
// [Daemon.Run] serves. docs/embedding.md shows it in an application's tests.
//
// It learns of nodes by gossip and by NSQ's V1 registration, and passes on to
// the cluster what it learns by V1. It stores nothing: after a restart, the
// cluster and the nodes tell it everything again.
package lookupd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/replication"
	"github.com/millrace/millrace/pkg/version"
)

// A Daemon is one nsqlookupd. Its methods are safe for concurrent use.
type Daemon struct {
	opts             Options
	tcp, http, https net.Listener // nil if off
	cert             *httpapi.Certificate
	guard            *httpapi.Guard
	member           *cluster.Member
	v1               *v1Server
	ran              atomic.Bool
}

// New reads the daemon's files and binds its ports. [Daemon.Run] must be
// called, if only with a cancelled context, to release them.
func New(o Options) (*Daemon, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.TombstoneLifetime < 0 {
		o.Logger.Warn("--tombstone-lifetime is negative; using 0")
		o.TombstoneLifetime = 0
	}
	d := &Daemon{opts: o}
	if err := d.open(); err != nil {
		d.closeListeners()
		return nil, err
	}
	return d, nil
}

func (d *Daemon) open() (err error) {
	o := d.opts
	d.guard, err = httpapi.NewGuard(httpapi.GuardOptions{TokenFile: o.TokenFile, Open: o.HTTPOpen, GossipKey: o.Gossip.KeyFile != ""})
	if err != nil {
		return err
	}
	if o.TLSCert != "" {
		if d.cert, err = httpapi.LoadCertificate(o.TLSCert, o.TLSKey); err != nil {
			return err
		}
		if d.https, err = listen("--https-address", o.HTTPSAddress); err != nil {
			return err
		}
	}
	if d.tcp, err = listen("--tcp-address", o.TCPAddress); err != nil {
		return err
	}
	if d.http, err = listen("--http-address", o.HTTPAddress); err != nil {
		return err
	}
	hostname, _ := os.Hostname() // it is only shown
	self := protocol.PeerInfo{
		Hostname: hostname, BroadcastAddress: cmp.Or(o.BroadcastAddress, hostname),
		TCPPort: portOf(d.tcp), HTTPPort: portOf(d.http),
		Version: version.NSQ, MillraceVersion: version.Millrace,
	}
	d.member, err = cluster.New(cluster.Options{
		Role:         cluster.Lookupd,
		Node:         cluster.Node{BroadcastAddress: self.BroadcastAddress, TCPPort: self.TCPPort, HTTPPort: self.HTTPPort},
		Capabilities: []string{replication.Capability},
		Gossip:       o.Gossip,
		TCPAddress:   o.TCPAddress,
		RequireKey:   o.TokenFile != "",
		Logger:       o.Logger,
	})
	d.v1 = newV1Server(d.member, self, o.InactiveProducerTimeout, o.Logger)
	return err
}

// Run serves until ctx ends or a listener fails, and then leaves the cluster
// and releases everything. It returns nil after a clean stop. A daemon runs
// only once.
func (d *Daemon) Run(ctx context.Context) error {
	if d.ran.Swap(true) {
		return errors.New("lookupd: Run was called twice")
	}
	defer d.closeListeners()
	d.member.SetTokens(d.guard.TokenDigest())
	if err := d.member.Start(); err != nil {
		return errors.Join(err, d.member.Close())
	}
	log, routes := d.opts.Logger, d.routes()
	g, ctx := errgroup.WithContext(ctx)
	if d.tcp != nil {
		log.Info("TCP: listening on " + d.tcp.Addr().String())
		g.Go(func() error { return d.v1.serve(ctx, d.tcp) })
	}
	if d.http != nil {
		log.Info("HTTP: listening on " + d.http.Addr().String())
		g.Go(func() error { return httpapi.Serve(ctx, d.http, routes, httpapi.ServerOptions{Logger: log}) })
	}
	if d.https != nil {
		log.Info("HTTPS: listening on " + d.https.Addr().String())
		g.Go(func() error {
			return httpapi.Serve(ctx, d.https, routes, httpapi.ServerOptions{TLS: d.cert.TLSConfig(), Logger: log})
		})
	}
	err := g.Wait()
	d.member.Leave()
	return errors.Join(err, d.member.Close())
}

// Reload reads the tokens, the certificate and the gossip keys again, as
// SIGHUP does. Whichever cannot be read stays as it was.
func (d *Daemon) Reload() error {
	err := errors.Join(d.guard.Reload(), d.member.ReloadKeys())
	d.member.SetTokens(d.guard.TokenDigest())
	if d.cert != nil {
		err = errors.Join(err, d.cert.Reload())
	}
	return err
}

// TCPAddr returns the address of the V1 listener, or nil if it is off.
func (d *Daemon) TCPAddr() net.Addr { return addrOf(d.tcp) }

// HTTPAddr returns the address of the HTTP listener, or nil if it is off.
func (d *Daemon) HTTPAddr() net.Addr { return addrOf(d.http) }

// HTTPSAddr returns the address of the HTTPS listener, or nil if it is off.
func (d *Daemon) HTTPSAddr() net.Addr { return addrOf(d.https) }

// GossipAddr returns the address of the gossip listener, or nil if it is off.
func (d *Daemon) GossipAddr() net.Addr { return d.member.Addr() }

func (d *Daemon) closeListeners() {
	for _, l := range []net.Listener{d.tcp, d.http, d.https} {
		if l != nil {
			l.Close()
		}
	}
}

// listen returns no listener for an empty address.
func listen(flag, address string) (net.Listener, error) {
	if address == "" {
		return nil, nil
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", flag, address, err)
	}
	return l, nil
}

func addrOf(l net.Listener) net.Addr {
	if l == nil {
		return nil
	}
	return l.Addr()
}

func portOf(l net.Listener) int {
	if a, ok := addrOf(l).(*net.TCPAddr); ok {
		return a.Port
	}
	return 0
}
