package lookupd

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/millrace/millrace/pkg/cluster"
)

// Options configure a [Daemon]. Start from [DefaultOptions]. In an address,
// port 0 picks a free port.
type Options struct {
	// TCPAddress is where nodes register over V1. Empty turns V1 off.
	TCPAddress string
	// HTTPAddress is where the API is served. It may be empty if HTTPS is on.
	HTTPAddress string
	// HTTPSAddress serves the same API, if there is a certificate.
	HTTPSAddress string
	// BroadcastAddress is the host by which others reach this daemon.
	BroadcastAddress string

	// InactiveProducerTimeout hides a V1 node that has not pinged for so long.
	InactiveProducerTimeout time.Duration
	// TombstoneLifetime is how long a tombstone set here hides a node.
	TombstoneLifetime time.Duration

	// TLSCert and TLSKey name PEM files.
	TLSCert, TLSKey string
	// TokenFile names the bearer tokens, of which changes need an admin's.
	TokenFile string
	// HTTPOpen lets any peer change policies, if there is neither a token
	// file nor a gossip key.
	HTTPOpen bool

	// Gossip makes the daemon a member of a cluster.
	Gossip cluster.Gossip

	// Logger may be nil, which discards.
	Logger *slog.Logger
}

// DefaultOptions returns the defaults of nsqlookupd's flags.
func DefaultOptions() Options {
	hostname, _ := os.Hostname() // without one, BroadcastAddress must be set
	return Options{
		TCPAddress:              "0.0.0.0:4160",
		HTTPAddress:             "0.0.0.0:4161",
		HTTPSAddress:            "0.0.0.0:4162",
		BroadcastAddress:        hostname,
		InactiveProducerTimeout: 300 * time.Second,
		TombstoneLifetime:       45 * time.Second,
	}
}

func (o *Options) check() error {
	switch {
	case o.InactiveProducerTimeout <= 0:
		return fmt.Errorf("--inactive-producer-timeout must be positive, not %v", o.InactiveProducerTimeout)
	case (o.TLSCert == "") != (o.TLSKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case o.HTTPAddress == "" && (o.HTTPSAddress == "" || o.TLSCert == ""):
		return errors.New("--http-address is empty and HTTPS is off, so nobody could look anything up")
	}
	return nil
}
