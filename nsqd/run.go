package nsqd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/nsqd/internal/edge/drain"
	"github.com/millrace/millrace/nsqd/internal/edge/httpd"
	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/edge/metrics"
	"github.com/millrace/millrace/nsqd/internal/edge/statsd"
	"github.com/millrace/millrace/nsqd/internal/edge/tcp"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/httpapi"
)

// lookupGrace is how long a stop waits for questions put to lookupds, once
// volumes have other leaders.
const lookupGrace = 2 * time.Second

// Run recovers the data directory and serves until ctx is done, a drain ends or
// a listener fails. By the time it returns, clients are disconnected, all state
// is on disk, and the ports and the directory are free. After a clean stop the
// error is nil. A daemon runs only once.
func (d *Daemon) Run(ctx context.Context) error {
	if d.ran.Swap(true) {
		return errors.New("nsqd: Run was called twice")
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The edges are whatever calls the broker. All end before it closes.
	edges, ctx := errgroup.WithContext(ctx)
	front := newGate()
	d.serveHTTP(ctx, edges, front)
	edges.Go(func() error { return d.start(ctx, stop, edges, front) })
	err := edges.Wait()
	if drainer := d.drainer.Load(); drainer != nil {
		err = errors.Join(err, drainer.Conclude())
	}
	return errors.Join(err, d.release())
}

// serveHTTP comes before recovery, so that a long one does not fail a probe.
func (d *Daemon) serveHTTP(ctx context.Context, edges *errgroup.Group, api http.Handler) {
	serve := func(name string, l net.Listener, h http.Handler, config *tls.Config) {
		if l == nil {
			return
		}
		d.announce(name, l)
		edges.Go(func() error {
			return httpapi.Serve(ctx, l, h, httpapi.ServerOptions{TLS: config, Logger: d.o.Logger})
		})
	}
	plain := api
	if d.o.TLSRequired == TLSRequiredOnAll {
		plain = httpapi.TLSRequired(portOf(d.https, 0))
	}
	serve("HTTP", d.http, plain, nil)
	serve("HTTPS", d.https, api, d.security.server)
}

// announce logs the line from which scripts learn a port chosen with :0.
func (d *Daemon) announce(name string, l net.Listener) {
	d.o.Logger.Info(name + ": listening on " + l.Addr().String())
}

// start opens the broker, joins the cluster, and then lets clients in.
func (d *Daemon) start(ctx context.Context, stop func(), edges *errgroup.Group, front *gate) error {
	if ctx.Err() != nil {
		return nil
	}
	measured := metrics.New()
	c := d.brokerOptions(measured)
	err := legacy.TakeOver(ctx, legacy.Options{
		FS: c.FS, Dir: c.Dir, Logger: c.Logger, SegmentBytes: c.SegmentBytes, MinFreeBytes: c.MinFreeBytes,
	})
	if ctx.Err() != nil {
		return nil // the next start goes on with it
	} else if err != nil {
		return fmt.Errorf("take over the data directory %s: %w", d.dir, err)
	}
	b, err := node.Open(c)
	if err != nil {
		return fmt.Errorf("open the data directory %s: %w", d.dir, err)
	}
	d.broker.Store(b)
	drainer, err := drain.New(drain.Options{FS: c.FS, Dir: c.Dir, Logger: c.Logger, Broker: b, Cluster: d.registry.Member()})
	if err != nil {
		return err
	}
	d.drainer.Store(drainer)
	d.registry.Replicate(b.Replicas())
	if err := d.registry.Start(); err != nil {
		return err
	}
	doors := httpapi.NewStreams()
	b.OnDoor(doors.Handle)
	b.StartReplicas()

	server := tcp.New(d.tcpConfig(b, measured))
	source := &stats.Source{
		Broker:       b,
		Producers:    server.Producers,
		Started:      d.started,
		MemQueueSize: d.o.MemQueueSize,
		Percentiles:  d.o.LatencyPercentiles,
		Setup:        d.o.setup(),
	}
	router, door := d.routes(b, source, measured, server.Denials())
	front.open(router)

	// Other nodes' requests are served for as long as this one may lead.
	leading, stopLeading := context.WithCancel(context.WithoutCancel(ctx))
	edges.Go(func() error { return door.Run(leading, doors) })
	edges.Go(func() error { return server.Serve(d.tcp) })
	edges.Go(func() error {
		defer stopLeading()
		<-ctx.Done()
		d.stopServing(b, server)
		return nil
	})
	edges.Go(func() error {
		defer stop()
		drainer.Run(ctx)
		return nil
	})
	if d.o.StatsdAddress != "" {
		edges.Go(func() error {
			statsd.Run(ctx, source.Report, d.statsdOptions())
			return nil
		})
	}
	d.announce("TCP", d.tcp)
	return nil
}

// stopServing gives up the lead of each volume before it closes the connections.
// A consumer looks its topic up only once when its connection closes, so by then
// lookups must either be held or name the new leader.
func (d *Daemon) stopServing(b *node.Node, server *tcp.Server) {
	b.Stopping()
	ctx, cancel := context.WithTimeout(context.Background(), node.HandOverLimit)
	defer cancel()
	b.HandOver(ctx)
	// A publish may be waiting for a lookupd that never answers.
	impatience := time.AfterFunc(lookupGrace, func() { _ = d.leave() }) // release reports the error
	defer impatience.Stop()
	server.Close()
}

func (d *Daemon) brokerOptions(measured *metrics.Metrics) node.Options {
	o, c := &d.o, node.DefaultOptions()
	c.Dir, c.Logger, c.OnSync = d.dir, o.Logger, measured.ObserveSync
	c.Directory, c.Policies = d.registry, d.policies.Load()
	c.Current, c.PoliciesKnown = d.registry.Member().Current, d.registry.Member().PoliciesKnown
	c.Synced, c.OnRecover = d.registry.Member().Synced, d.registry.Recovered
	c.Cluster, c.OnVolumes, c.ReplaceAfter = d.registry.Peers(), d.registry.CopiesChanged, o.ReplaceAfter
	c.MemQueueSize, c.SegmentBytes, c.MinFreeBytes = o.MemQueueSize, o.MaxBytesPerFile, o.MinFreeBytes
	c.SyncEvery, c.SyncTimeout = cmp.Or(o.SyncEvery, math.MaxInt), o.SyncTimeout
	c.MsgTimeout, c.MaxMsgTimeout, c.MaxReqTimeout = o.MsgTimeout, o.MaxMsgTimeout, o.MaxReqTimeout
	c.MaxTopics, c.MaxChannels, c.MaxChannelConsumers = o.MaxTopics, o.MaxChannels, o.MaxChannelConsumers
	c.MaxLedgerEntries = o.MaxDedupIDs
	if len(o.LatencyPercentiles) > 0 {
		c.LatencyWindow = o.LatencyWindow
	}
	return c
}

func (d *Daemon) tcpConfig(b *node.Node, measured *metrics.Metrics) tcp.Config {
	o, c := &d.o, tcp.DefaultConfig()
	c.Node, c.Logger, c.Auth, c.OnRefusal = b, o.Logger, d.auth, measured.ObserveRefusal
	if o.AuthTokens {
		c.Tokens = d.guard.Token
	}
	c.TLS, c.TLSRequired = d.security.server, o.TLSRequired != TLSOptional
	c.Snappy, c.Deflate, c.MaxDeflateLevel = o.Snappy, o.Deflate, o.MaxDeflateLevel
	c.MaxMsgSize, c.MaxBodySize = int(o.MaxMsgSize), int(o.MaxBodySize)
	c.MaxConnections, c.MaxRdyCount = o.MaxConnections, o.MaxRdyCount
	c.MsgTimeout, c.MaxMsgTimeout, c.MaxDeferTimeout = o.MsgTimeout, o.MaxMsgTimeout, o.MaxDeferTimeout
	c.MaxHeartbeatInterval = o.MaxHeartbeatInterval
	c.MaxOutputBufferSize, c.OutputBufferTimeout = int(o.MaxOutputBufferSize), o.OutputBufferTimeout
	c.MinOutputBufferTimeout, c.MaxOutputBufferTimeout = o.MinOutputBufferTimeout, o.MaxOutputBufferTimeout
	c.Region, c.Zone = o.TopologyRegion, o.TopologyZone
	c.TopologyAware = slices.Contains(o.Experiments, topologyExperiment)
	return c
}

func (d *Daemon) statsdOptions() statsd.Options {
	o := &d.o
	return statsd.Options{
		Address:          o.StatsdAddress,
		Prefix:           statsd.Prefix(o.StatsdPrefix, o.BroadcastAddress, o.BroadcastHTTPPort),
		Interval:         o.StatsdInterval,
		PacketSize:       o.StatsdUDPPacketSize,
		Memory:           o.StatsdMemStats,
		ExcludeEphemeral: o.StatsdExcludeEphemeral,
		Logger:           o.Logger,
	}
}

func (d *Daemon) routes(b *node.Node, source *stats.Source, measured *metrics.Metrics, tcpDenials *httpapi.Denials) (*httpapi.Router, *httpd.Door) {
	o, member := &d.o, d.registry.Member()
	router := httpapi.NewRouter(d.guard, o.Logger)
	door := httpd.Mount(router, httpd.Options{
		Logger:    o.Logger,
		Broker:    b,
		Stats:     source,
		Drainer:   d.drainer.Load(),
		OnGone:    member.Forget,
		OnRefusal: measured.ObserveRefusal,
		Metrics: measured.Handler(source, member.Collector(), metrics.Volumes(d.registry.Copies),
			d.guard.Collector(), tcpDenials.Collector("tcp"), d.security.certificate.Collector()),
		Info: httpd.Info{
			BroadcastAddress:       o.BroadcastAddress,
			Hostname:               hostname(),
			HTTPPort:               portOf(d.http, -1),
			HTTPSPort:              portOf(d.https, 0),
			TCPPort:                portOf(d.tcp, -1),
			MaxHeartbeatInterval:   o.MaxHeartbeatInterval,
			MaxOutputBufferSize:    o.MaxOutputBufferSize,
			MaxOutputBufferTimeout: o.MaxOutputBufferTimeout,
			MaxDeflateLevel:        o.MaxDeflateLevel,
			TopologyZone:           o.TopologyZone,
			TopologyRegion:         o.TopologyRegion,
		},
		MaxMsgSize:      o.MaxMsgSize,
		MaxBodySize:     o.MaxBodySize,
		MaxReqTimeout:   o.MaxReqTimeout,
		MaxDeferTimeout: o.MaxDeferTimeout,
	})
	member.Mount(router)
	config := httpapi.Config(d.settings(), o.MaxMsgSize)
	router.Handle(http.MethodGet, "/config/:key", httpapi.NSQAdmin, config)
	router.Handle(http.MethodPut, "/config/:key", httpapi.NSQAdmin, config)
	return router, door
}
