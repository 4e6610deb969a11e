// Nsqlookupd tells clients which nodes have a topic. Its flags are described
// in docs/configuration.md.
package main

import (
	"github.com/millrace/millrace/apps/internal/daemon"
	"github.com/millrace/millrace/lookupd"
)

func main() {
	o := lookupd.DefaultOptions()
	program(&o).Main(func(log daemon.Log) (daemon.Service, error) {
		o.Logger = log.Logger
		return lookupd.New(o)
	})
}

// program defines the flags and keys that fill in o.
func program(o *lookupd.Options) *daemon.Program {
	p := daemon.New("nsqlookupd")
	p.GossipFlags(&o.Gossip)
	p.AccessFlags(&o.TokenFile, &o.HTTPOpen)
	s := p.Settings
	s.String(&o.TCPAddress, "tcp-address", "`host:port` at which nsqds register as NSQ's do; empty turns that off")
	s.String(&o.HTTPAddress, "http-address", "`host:port` for HTTP")
	s.String(&o.HTTPSAddress, "https-address", "`host:port` for HTTPS, opened only with --tls-cert")
	s.String(&o.BroadcastAddress, "broadcast-address", "`host` name or IP address at which others reach this daemon")
	s.Duration(&o.InactiveProducerTimeout, "inactive-producer-timeout", "silence after which a node registered over TCP is no longer listed")
	s.Duration(&o.TombstoneLifetime, "tombstone-lifetime", "time for which a tombstone hides a node's topic")
	s.String(&o.TLSCert, "tls-cert", "`path` of the PEM certificate chain; read again on SIGHUP")
	s.String(&o.TLSKey, "tls-key", "`path` of the certificate's PEM key; read again on SIGHUP")
	return p
}
