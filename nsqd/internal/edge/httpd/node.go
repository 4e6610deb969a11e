package httpd

import (
	"errors"
	"io"
	"net/http"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/version"
)

// Info is the part of /info that comes from flags and listeners.
type Info struct {
	BroadcastAddress       string        `json:"broadcast_address"`
	Hostname               string        `json:"hostname"`
	HTTPPort               int           `json:"http_port"` // as listened on; -1 for a unix socket
	HTTPSPort              int           `json:"https_port,omitempty"`
	TCPPort                int           `json:"tcp_port"`
	MaxHeartbeatInterval   time.Duration `json:"max_heartbeat_interval"`
	MaxOutputBufferSize    int64         `json:"max_output_buffer_size"`
	MaxOutputBufferTimeout time.Duration `json:"max_output_buffer_timeout"`
	MaxDeflateLevel        int           `json:"max_deflate_level"`
	TopologyZone           string        `json:"topology_zone"`
	TopologyRegion         string        `json:"topology_region"`
}

func (s *server) info(w http.ResponseWriter, _ *httpapi.Request) error {
	return httpapi.JSON(w, struct {
		Version string `json:"version"`
		Info
		StartTime       int64  `json:"start_time"`
		MillraceVersion string `json:"millrace_version"`
	}{version.NSQ, s.Info, s.Stats.Started.Unix(), version.Millrace})
}

// ping is for liveness probes. It ignores a lack of space or descriptors: a
// restart would not mend that, and only a running node can be emptied.
func (s *server) ping(w http.ResponseWriter, _ *http.Request) {
	trouble := s.Broker.Health()
	if errors.Is(trouble, broker.ErrDiskFull) || vfs.Transient(trouble) {
		trouble = nil
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if trouble != nil {
		w.WriteHeader(http.StatusInternalServerError)
	}
	_, _ = io.WriteString(w, stats.Health(trouble)) // it fails only once the client has gone
}

func (s *server) ready(w http.ResponseWriter, _ *httpapi.Request) error {
	if err := s.Broker.Ready(); err != nil {
		return httpapi.Errorf(http.StatusServiceUnavailable, "NOT_READY", "%v", err)
	}
	return httpapi.Text(w, "OK")
}

func (s *server) stats(w http.ResponseWriter, r *httpapi.Request) error {
	// A report is built whole. That of every topic is about as large as the last.
	whole := r.Query.Get("topic") == ""
	if whole {
		if err := r.Take(int(s.statsEntries.Load()) * statsEntryCost); err != nil {
			return err
		}
	}
	filter := stats.Filter{
		Topic:   r.Query.Get("topic"),
		Channel: r.Query.Get("channel"),
		Clients: !off(r.Query.Get("include_clients")),
		Memory:  !off(r.Query.Get("include_mem")),
	}
	if r.Token.Limited() {
		filter.Shows = r.Token.Covers
	}
	report := s.Stats.Report(filter)
	if whole && filter.Shows == nil {
		s.statsEntries.Store(countEntries(report.Topics) + int64(len(report.Producers)))
	}
	if r.Query.Get("format") == "json" {
		return httpapi.JSON(w, report)
	}
	return httpapi.Text(w, report.Text())
}

// statsEntryCost estimates the memory of one topic, channel or client in a
// report and in its encoding.
const statsEntryCost = 2 << 10

func countEntries(topics []stats.Topic) (n int64) {
	for i := range topics {
		n++
		for j := range topics[i].Channels {
			n += 1 + int64(len(topics[i].Channels[j].Clients))
		}
	}
	return n
}

// maxFormSize bounds the form of /debug/setblockrate, which holds one number.
const maxFormSize = 4 << 10

func setBlockRate(w http.ResponseWriter, r *httpapi.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormSize)
	value := r.FormValue("rate")
	rate, err := strconv.Atoi(value)
	if err != nil {
		return httpapi.Errorf(http.StatusBadRequest, "INVALID_ARG_RATE", "rate is %.80q: want a whole number", value)
	}
	runtime.SetBlockProfileRate(rate)
	return nil
}

func freeMemory(http.ResponseWriter, *httpapi.Request) error {
	debug.FreeOSMemory()
	return nil
}
