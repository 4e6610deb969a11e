package admin

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

// minPollInterval keeps nsqadmin from becoming the nodes' main load.
const minPollInterval = 100 * time.Millisecond

// Options are nsqadmin's settings, which docs/nsqadmin.md describes as flags.
// Start from [DefaultOptions].
type Options struct {
	HTTPAddress, BasePath string
	fleet.Seeds
	PollInterval, StuckAfter time.Duration
	LowDisk                  int64

	TokenFile                string
	HTTPOpen                 bool
	AdminUsers, AllowedHosts []string
	ACLHeader, ConfigCIDR    string
	NotificationURL          string

	ConnectTimeout, RequestTimeout time.Duration
	TLSCert, TLSKey, TLSRootCAFile string
	TLSSkipVerify                  bool

	GraphiteURL                              string
	ProxyGraphite                            bool
	StatsdPrefix, CounterFormat, GaugeFormat string
	StatsdInterval                           time.Duration
	StaticDir                                string

	Logger               *slog.Logger
	LogLevel             *slog.LevelVar
	LogPrefix, LogFormat string // only reported, by /config
}

// DefaultOptions returns the defaults, which name no cluster.
func DefaultOptions() Options {
	return Options{
		HTTPAddress: "0.0.0.0:4171", BasePath: "/",
		PollInterval: 2 * time.Second, StuckAfter: diagnosis.DefaultLimits().StuckAfter, LowDisk: diagnosis.DefaultLimits().LowDisk,
		ACLHeader: "X-Forwarded-User", ConfigCIDR: "127.0.0.1/8",
		ConnectTimeout: fleet.DefaultConnectTimeout, RequestTimeout: fleet.DefaultRequestTimeout,
		StatsdPrefix: "nsq.%s", StatsdInterval: time.Minute,
		CounterFormat: "stats.counters.%s.count", GaugeFormat: "stats.gauges.%s",
		Logger: slog.New(slog.DiscardHandler), LogLevel: new(slog.LevelVar),
	}
}

var plainPath = regexp.MustCompile(`^[\w./~@+,=!$-]*$`)

func (o *Options) validate() error {
	_, cidrErr := netip.ParsePrefix(o.ConfigCIDR)
	switch {
	case len(o.Lookupds) == 0 && len(o.NSQDs) == 0:
		return errors.New("--nsqd-http-address or --lookupd-http-address is required")
	case len(o.Lookupds) > 0 && len(o.NSQDs) > 0:
		return errors.New("use --nsqd-http-address or --lookupd-http-address, not both")
	case !plainPath.MatchString(o.BasePath):
		return fmt.Errorf("--base-path %q may hold only letters, digits and . _ ~ @ + , = ! $ - /", o.BasePath)
	case o.ConfigCIDR != "" && cidrErr != nil:
		return fmt.Errorf("--allow-config-from-cidr %q is not a network such as 10.0.0.0/8", o.ConfigCIDR)
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--http-client-tls-cert and --http-client-tls-key go together")
	case o.PollInterval < minPollInterval:
		return fmt.Errorf("--poll-interval must be at least %v", minPollInterval)
	case o.StuckAfter <= 0:
		return errors.New("--stuck-after must be positive")
	}
	for flag, addresses := range map[string][]string{"--lookupd-http-address": o.Lookupds, "--nsqd-http-address": o.NSQDs} {
		if err := checkAddresses(addresses); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	return nil
}

// correct replaces the values that NSQ's nsqadmin starts and works with, but
// that are of no use here, and warns of each.
func (o *Options) correct() {
	warn := func(format string, args ...any) { o.Logger.Warn(fmt.Sprintf(format, args...)) }
	atLeast := func(flag string, d *time.Duration, least, otherwise time.Duration) {
		if *d < least {
			warn("%s is %v; using %v", flag, *d, otherwise)
			*d = otherwise
		}
	}
	defaults := DefaultOptions()
	atLeast("--statsd-interval", &o.StatsdInterval, time.Second, defaults.StatsdInterval)
	atLeast("--http-client-connect-timeout", &o.ConnectTimeout, 1, defaults.ConnectTimeout)
	atLeast("--http-client-request-timeout", &o.RequestTimeout, 1, defaults.RequestTimeout)
	for flag, addresses := range map[string]*[]string{"--lookupd-http-address": &o.Lookupds, "--nsqd-http-address": &o.NSQDs} {
		if slices.Contains(*addresses, "") {
			warn("ignoring an empty %s", flag)
			*addresses = slices.DeleteFunc(slices.Clone(*addresses), func(address string) bool { return address == "" })
		}
	}
	for flag, text := range map[string]*string{"--graphite-url": &o.GraphiteURL, "--notification-http-endpoint": &o.NotificationURL} {
		if u, err := url.Parse(*text); *text != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
			warn("ignoring %s, which is not an http:// or https:// URL", flag)
			*text = ""
		}
	}
	if o.ProxyGraphite && o.GraphiteURL == "" {
		warn("ignoring --proxy-graphite, which needs --graphite-url")
		o.ProxyGraphite = false
	}
	if _, err := os.Stat(o.StaticDir); o.StaticDir != "" && err != nil {
		warn("ignoring --dev-static-dir: %v", err)
		o.StaticDir = ""
	}
}

func checkAddresses(addresses []string) error {
	for _, address := range addresses {
		if err := fleet.CheckAddress(address); err != nil {
			return err
		}
	}
	return nil
}

// prefix returns the base path with a leading slash and no final one.
func (o *Options) prefix() string { return strings.TrimSuffix(path.Clean("/"+o.BasePath), "/") }

// clientTLS returns the configuration for calling daemons, and the certificate
// in it, if there is one.
func (o *Options) clientTLS() (*tls.Config, *httpapi.Certificate, error) {
	config := &tls.Config{InsecureSkipVerify: o.TLSSkipVerify}
	if o.TLSRootCAFile != "" {
		pem, err := os.ReadFile(o.TLSRootCAFile)
		if err != nil {
			return nil, nil, fmt.Errorf("--http-client-tls-root-ca-file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, nil, fmt.Errorf("--http-client-tls-root-ca-file: %s holds no PEM certificate", o.TLSRootCAFile)
		}
	}
	if o.TLSCert == "" {
		return config, nil, nil
	}
	cert, err := httpapi.LoadCertificate(o.TLSCert, o.TLSKey)
	if err != nil {
		return nil, nil, fmt.Errorf("--http-client-tls-cert: %w", err)
	}
	current := cert.TLSConfig().GetCertificate
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return current(nil) }
	return config, cert, nil
}
