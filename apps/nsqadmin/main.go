// Nsqadmin is the web UI and HTTP API of a cluster. Its flags are described in
// docs/nsqadmin.md.
package main

import (
	"github.com/millrace/millrace/apps/internal/daemon"
	"github.com/millrace/millrace/apps/nsqadmin/internal/admin"
)

func main() {
	o := admin.DefaultOptions()
	program(&o).Main(func(log daemon.Log) (daemon.Service, error) {
		o.Logger, o.LogLevel, o.LogPrefix, o.LogFormat = log.Logger, log.Level, log.Prefix, log.Format
		return admin.New(o)
	})
}

// program defines the flags and keys that fill in o.
func program(o *admin.Options) *daemon.Program {
	p := daemon.New("nsqadmin")
	s := p.Settings
	s.String(&o.HTTPAddress, "http-address", "`host:port` for the UI and the API")
	s.String(&o.BasePath, "base-path", "`path` below which everything is served")
	s.Strings(&o.Lookupds, "lookupd-http-address", "`host:port` of an nsqlookupd, or of a Millrace nsqd, that lists the nodes").Key = "nsqlookupd_http_addresses"
	s.Strings(&o.NSQDs, "nsqd-http-address", "`host:port` of an nsqd, to show these nodes only").Key = "nsqd_http_addresses"
	s.Duration(&o.PollInterval, "poll-interval", "time between readings of the nodes while somebody is looking")
	s.Duration(&o.StuckAfter, "stuck-after", "time after which a message that is due and unfinished is a problem")
	s.Size(&o.LowDisk, "low-disk", "free space below which a node's disk counts as a problem")

	p.AccessFlags(&o.TokenFile, &o.HTTPOpen)
	s.Strings(&o.AdminUsers, "admin-user", "`name` of a user who may act and see messages; without any, nobody is asked for a name").Key = "admin_users"
	s.String(&o.ACLHeader, "acl-http-header", "`header` in which a proxy names the user")
	s.Strings(&o.AllowedHosts, "allowed-host", "public DNS `name` at which browsers reach this daemon")
	s.String(&o.ConfigCIDR, "allow-config-from-cidr", "`network` that may use /config; empty allows all")
	s.String(&o.NotificationURL, "notification-http-endpoint", "`URL` to which each action is posted")

	s.Duration(&o.ConnectTimeout, "http-client-connect-timeout", "time to connect to another daemon")
	s.Duration(&o.RequestTimeout, "http-client-request-timeout", "time for a whole request to another daemon")
	s.String(&o.TLSCert, "http-client-tls-cert", "`path` of the PEM certificate to present to daemons; read again on SIGHUP")
	s.String(&o.TLSKey, "http-client-tls-key", "`path` of that certificate's PEM key")
	s.String(&o.TLSRootCAFile, "http-client-tls-root-ca-file", "`path` of the PEM authorities to trust, instead of the system's")
	s.Bool(&o.TLSSkipVerify, "http-client-tls-insecure-skip-verify", "accept any certificate from a daemon")

	s.String(&o.GraphiteURL, "graphite-url", "`URL` of a Graphite whose graphs the pages show as well")
	s.Bool(&o.ProxyGraphite, "proxy-graphite", "fetch Graphite's graphs for the browser")
	s.String(&o.StatsdPrefix, "statsd-prefix", "nsqd's --statsd-prefix")
	s.Duration(&o.StatsdInterval, "statsd-interval", "nsqd's --statsd-interval")
	s.String(&o.CounterFormat, "statsd-counter-format", "Graphite's name for a counter, with %s for the key")
	s.String(&o.GaugeFormat, "statsd-gauge-format", "Graphite's name for a gauge, with %s for the key")
	s.String(&o.StaticDir, "dev-static-dir", "`directory` from which to serve the UI instead of the built-in copy")
	return p
}
