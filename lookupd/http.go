package lookupd

import (
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/version"
)

func (d *Daemon) routes() *httpapi.Router {
	rt := httpapi.NewRouter(d.guard, d.opts.Logger)
	d.member.Mount(rt)
	rt.MountPing(ping)
	rt.Mount(http.MethodGet, "/metrics", httpapi.Open, d.metrics())
	rt.HandleFiltered(http.MethodGet, "/ready", httpapi.Open, d.ready)
	rt.HandleFiltered(http.MethodGet, "/info", httpapi.Open, info)
	rt.HandleRights()
	rt.Handle(http.MethodGet, "/debug", httpapi.Open, d.debug)
	rt.HandleTopic(http.MethodPost, "/topic/create", httpapi.NSQAdmin, d.createTopic)
	rt.HandleTopic(http.MethodPost, "/topic/delete", httpapi.NSQAdmin, d.deleteTopic)
	rt.HandleTopic(http.MethodPost, "/topic/tombstone", httpapi.NSQAdmin, d.tombstone)
	rt.HandleTopic(http.MethodPost, "/channel/create", httpapi.NSQAdmin, d.createChannel)
	rt.HandleTopic(http.MethodPost, "/channel/delete", httpapi.NSQAdmin, d.deleteChannel)
	rt.Handle(http.MethodPost, "/volume/forget", httpapi.PolicyAdmin, d.forgetNode)
	rt.MountProfiles()
	return rt
}

func ping(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "OK")
}

func info(w http.ResponseWriter, _ *httpapi.Request) error {
	return httpapi.JSON(w, map[string]string{"version": version.NSQ, "millrace_version": version.Millrace})
}

func (d *Daemon) ready(w http.ResponseWriter, _ *httpapi.Request) error {
	select {
	case <-d.member.Settled():
		return httpapi.Text(w, "OK")
	default:
		return httpapi.Errorf(http.StatusServiceUnavailable, "NOT_READY", "this daemon has not synced with its cluster yet")
	}
}

// forgetNode has the path of nsqd's route, so that one request suits every daemon.
func (d *Daemon) forgetNode(_ http.ResponseWriter, r *httpapi.Request) error {
	node, err := r.Required("node")
	if err == nil {
		d.member.Forget(node)
	}
	return err
}

func (d *Daemon) createTopic(_ http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Name("topic", "INVALID_ARG_TOPIC")
	if err != nil {
		return err
	}
	return d.member.CreateName(topic, "")
}

func (d *Daemon) deleteTopic(_ http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Required("topic")
	if err != nil {
		return err
	}
	return d.member.DeleteName(topic, "")
}

func (d *Daemon) createChannel(_ http.ResponseWriter, r *httpapi.Request) error {
	topic, channel, err := r.TopicChannel()
	if err != nil {
		return err
	}
	return d.member.CreateName(topic, channel)
}

func (d *Daemon) deleteChannel(_ http.ResponseWriter, r *httpapi.Request) error {
	topic, channel, err := r.TopicChannel()
	if err != nil {
		return err
	}
	if channels, _, _ := d.member.Lookup(topic); !slices.Contains(channels, channel) {
		return &httpapi.Error{Status: http.StatusNotFound, Code: "CHANNEL_NOT_FOUND"}
	}
	return d.member.DeleteName(topic, channel)
}

func (d *Daemon) tombstone(_ http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Required("topic")
	if err != nil {
		return err
	}
	node, err := r.Required("node")
	if err != nil {
		return err
	}
	return d.member.Tombstone(topic, node, d.opts.TombstoneLifetime)
}

// debug lists the nodes under each of NSQ's registration keys.
func (d *Daemon) debug(w http.ResponseWriter, _ *httpapi.Request) error {
	type producer struct {
		cluster.Node
		RemoteAddress string `json:"remote_address,omitempty"` // hides the Node's
		ID            string `json:"id"`
		LastUpdate    int64  `json:"last_update"`
		Tombstoned    bool   `json:"tombstoned"`
		TombstonedAt  int64  `json:"tombstoned_at"`
	}
	keys := map[string][]producer{}
	for _, l := range d.member.Nodes() {
		seen, ok := d.v1.lastPing(l.RemoteAddress)
		if !ok {
			seen = time.Now() // gossip vouches for it
		}
		p := producer{Node: l.Node, ID: l.RemoteAddress, LastUpdate: seen.UnixNano()}
		keys["client::"] = append(keys["client::"], p)
		for _, h := range l.Holdings {
			for _, channel := range h.Channels {
				key := "channel:" + h.Topic + ":" + channel
				keys[key] = append(keys[key], p)
			}
			key, p := "topic:"+h.Topic+":", p
			if !h.TombstonedAt.IsZero() {
				p.Tombstoned, p.TombstonedAt = true, h.TombstonedAt.UnixNano()
			}
			keys[key] = append(keys[key], p)
		}
	}
	return httpapi.JSON(w, keys)
}

func (d *Daemon) metrics() http.Handler {
	gauge := func(name, help string, value func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		d.member.Collector(), d.guard.Collector(), d.cert.Collector(),
		gauge("nsq_lookupd_nodes", "Nodes listed for clients.", func() int { return len(d.member.Nodes()) }),
		gauge("nsq_lookupd_topics", "Topics known.", func() int { return len(d.member.Topics()) }),
		gauge("nsq_lookupd_v1_nodes", "Nodes registered with this daemon over V1.", d.v1.nodes),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}
