package tcp

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
)

// Config holds a Server's collaborators and settings. Start from
// [DefaultConfig]; most fields are the nsqd flag of the same name.
type Config struct {
	Node   *node.Node
	Logger *slog.Logger // nil discards
	// OnRefusal is told why each publish that does not get OK failed, unless it was AUTH.
	OnRefusal func(error)

	// AUTH is off unless one of these is set. A secret that is no token goes to Auth.
	Tokens func(secret string) *httpapi.Token
	Auth   *auth.Client

	TLS             *tls.Config // nil means that TLS is not offered
	TLSRequired     bool        // only IDENTIFY is allowed outside TLS
	Snappy, Deflate bool
	MaxDeflateLevel int

	MaxConnections int // over all listeners; 0 means no limit
	MaxMsgSize     int
	MaxBodySize    int
	MaxRdyCount    int

	MsgTimeout           time.Duration // only reported: the broker applies it
	MaxMsgTimeout        time.Duration
	MaxDeferTimeout      time.Duration
	MaxHeartbeatInterval time.Duration

	// Output is flushed as soon as nothing more is ready, so these only bound
	// what IDENTIFY may ask for.
	MaxOutputBufferSize    int
	OutputBufferTimeout    time.Duration
	MinOutputBufferTimeout time.Duration
	MaxOutputBufferTimeout time.Duration

	Region, Zone  string
	TopologyAware bool // prefer consumers in this Zone, then in this Region
}

func (c *Config) authRequired() bool { return c.Tokens != nil || c.Auth != nil }

// DefaultConfig returns nsqd's default settings. The caller must set Broker.
func DefaultConfig() Config {
	return Config{
		OnRefusal:              func(error) {},
		Snappy:                 true,
		Deflate:                true,
		MaxDeflateLevel:        6,
		MaxConnections:         100_000,
		MaxMsgSize:             1 << 20,
		MaxBodySize:            5 << 20,
		MaxRdyCount:            2500,
		MsgTimeout:             time.Minute,
		MaxMsgTimeout:          15 * time.Minute,
		MaxDeferTimeout:        30 * 24 * time.Hour,
		MaxHeartbeatInterval:   time.Minute,
		MaxOutputBufferSize:    64 << 10,
		OutputBufferTimeout:    250 * time.Millisecond,
		MinOutputBufferTimeout: 25 * time.Millisecond,
		MaxOutputBufferTimeout: 30 * time.Second,
	}
}
