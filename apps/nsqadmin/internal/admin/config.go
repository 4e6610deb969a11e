package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// config returns the handler of /config/:key.
func (s *Server) config() httpapi.Handler {
	o := &s.o
	settings := map[string]httpapi.Setting{
		"log_level":                 httpapi.LogLevelSetting(o.LogLevel),
		"nsqlookupd_http_addresses": {Get: func() any { return s.seeds.Load().Lookupds }, Set: s.setLookupds},
	}
	for key, value := range map[string]any{
		"log_prefix": o.LogPrefix, "log_format": o.LogFormat, "http_address": o.HTTPAddress, "base_path": o.BasePath,
		"nsqd_http_addresses": o.NSQDs, "poll_interval": o.PollInterval, "stuck_after": o.StuckAfter, "low_disk": o.LowDisk,
		"token_file": o.TokenFile, "http_open": o.HTTPOpen, "admin_users": o.AdminUsers, "acl_http_header": o.ACLHeader,
		"allowed_host": o.AllowedHosts, "allow_config_from_cidr": o.ConfigCIDR, "dev_static_dir": o.StaticDir,
		"notification_http_endpoint": redacted(o.NotificationURL), "graphite_url": redacted(o.GraphiteURL), "proxy_graphite": o.ProxyGraphite,
		"http_client_connect_timeout": o.ConnectTimeout, "http_client_request_timeout": o.RequestTimeout,
		"http_client_tls_cert": o.TLSCert, "http_client_tls_key": o.TLSKey,
		"http_client_tls_root_ca_file": o.TLSRootCAFile, "http_client_tls_insecure_skip_verify": o.TLSSkipVerify,
		"statsd_prefix": o.StatsdPrefix, "statsd_interval": o.StatsdInterval,
		"statsd_counter_format": o.CounterFormat, "statsd_gauge_format": o.GaugeFormat,
	} {
		settings[key] = httpapi.Setting{Get: func() any { return value }}
	}
	serve := httpapi.Config(settings, maxBody)
	return func(w http.ResponseWriter, r *httpapi.Request) error {
		if err := s.checkNetwork(r); err != nil {
			return err
		}
		return serve(w, r)
	}
}

func (s *Server) checkNetwork(r *httpapi.Request) error {
	if s.o.ConfigCIDR == "" {
		return nil
	}
	peer, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return badRequest("INVALID_REMOTE_ADDR", "%v", err)
	}
	if !netip.MustParsePrefix(s.o.ConfigCIDR).Contains(peer.Addr().Unmap().WithZone("")) {
		return forbidden("%v is outside --allow-config-from-cidr", peer.Addr())
	}
	// A proxy on this machine would bring all its users inside the network.
	if peer.Addr().IsLoopback() {
		_, err = s.guard.Check(r.Request, httpapi.Admin, "", "")
	}
	return err
}

func (s *Server) setLookupds(value []byte) error {
	seeds := fleet.Seeds{NSQDs: s.o.NSQDs}
	if err := json.Unmarshal(value, &seeds.Lookupds); err != nil {
		return errors.New("want a JSON list of addresses")
	}
	if len(seeds.Lookupds)+len(seeds.NSQDs) == 0 {
		return errors.New("want at least one address")
	}
	if err := checkAddresses(seeds.Lookupds); err != nil {
		return err
	}
	s.seeds.Store(&seeds)
	s.watcher.Invalidate()
	return nil
}

// redacted hides a URL's password.
func redacted(text string) string {
	u, _ := url.Parse(text) // correct has removed a bad one
	return u.Redacted()
}
