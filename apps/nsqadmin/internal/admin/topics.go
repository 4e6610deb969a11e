package admin

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

func (s *Server) getTopics(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.discover(r)
	if err != nil {
		return err
	}
	held := make(map[string]bool)
	for _, n := range cluster.Nodes {
		maps.Copy(held, n.Topics)
	}
	names := s.askLookupds(r, s.client.Topics, cluster.Failures...)
	if r.Query.Get("inactive") != "true" {
		names = slices.AppendSeq(names, maps.Keys(held))
		slices.Sort(names)
		return httpapi.JSON(w, struct {
			warning
			Topics []string `json:"topics"`
		}{warn(cluster.Failures), slices.Compact(names)})
	}
	inactive := make(map[string][]string)
	for _, topic := range names {
		if _, active := held[topic]; !active {
			inactive[topic] = s.askLookupds(r, func(ctx context.Context, addr string) ([]string, error) {
				return s.client.Channels(ctx, addr, topic)
			}, cluster.Failures...)
		}
	}
	return httpapi.JSON(w, struct {
		warning
		Topics map[string][]string `json:"topics"`
	}{warn(cluster.Failures), inactive})
}

// askLookupds merges and sorts the names from the lookupds, but for those that
// have just failed.
func (s *Server) askLookupds(r *httpapi.Request, ask func(context.Context, string) ([]string, error), failed ...fleet.Failure) []string {
	lookupds := slices.DeleteFunc(s.lookupds(), func(n fleet.Node) bool {
		return slices.ContainsFunc(failed, func(f fleet.Failure) bool { return f.Node.Address == n.Address })
	})
	names := []string{}
	for _, answer := range fleet.Each(r.Context(), lookupds, func(ctx context.Context, n fleet.Node) ([]string, error) { return ask(ctx, n.Address) }) {
		names = append(names, answer.Value...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// gather reads the stats of a cluster's nodes. It fails if none answers.
func (s *Server) gather(r *httpapi.Request, cluster fleet.Cluster, f fleet.Filter) (fleet.Results[fleet.Stats], warning, error) {
	stats := s.client.Gather(r.Context(), cluster.Nodes, f)
	if len(stats) > 0 && len(stats.OK()) == 0 {
		return nil, warning{}, upstreamError(oneLine(stats.Failures().Err()))
	}
	return stats, warn(cluster.Failures, stats.Failures()), nil
}

// sum adds up the topic in the request's path, narrowed to the channel if that
// has one.
func (s *Server) sum(r *httpapi.Request) (topicFigures, warning, error) {
	t, err := pathTarget(r)
	if err != nil {
		return topicFigures{}, warning{}, err
	}
	cluster, err := s.holders(r, t.Topic, "")
	if err != nil {
		return topicFigures{}, warning{}, err
	}
	stats, partial, err := s.gather(r, cluster, fleet.Filter{Topic: t.Topic, Channel: t.Channel, Clients: t.Channel != ""})
	return sumTopic(t.Topic, stats, time.Now()), partial, err
}

func (s *Server) getTopic(w http.ResponseWriter, r *httpapi.Request) error {
	topic, partial, err := s.sum(r)
	if err != nil {
		return err
	}
	if len(topic.Nodes) == 0 {
		return upstreamError("no node that answered has this topic")
	}
	return httpapi.JSON(w, struct {
		warning
		topicFigures
	}{partial, topic})
}

func (s *Server) getChannel(w http.ResponseWriter, r *httpapi.Request) error {
	topic, partial, err := s.sum(r)
	if err != nil {
		return err
	}
	if len(topic.Channels) == 0 {
		return httpapi.Errorf(http.StatusNotFound, "CHANNEL_NOT_FOUND", "no node that answered has this channel")
	}
	return httpapi.JSON(w, struct {
		warning
		channelFigures
	}{partial, topic.Channels[0]})
}

func (s *Server) getCounter(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.discover(r)
	if err != nil {
		return err
	}
	stats, partial, err := s.gather(r, cluster, fleet.Filter{})
	if err != nil {
		return err
	}
	type counter struct {
		Node     string `json:"node"`
		Topic    string `json:"topic_name"`
		Channel  string `json:"channel_name"`
		Messages int64  `json:"message_count"`
	}
	counters := make(map[string]counter)
	for _, answer := range stats {
		for _, t := range answer.Value.Topics {
			for _, c := range t.Channels {
				counters[t.Name+":"+c.Name+":"+answer.Node.Name] = counter{answer.Node.Name, t.Name, c.Name, c.Messages}
			}
		}
	}
	return httpapi.JSON(w, struct {
		warning
		Stats map[string]counter `json:"stats"`
	}{partial, counters})
}
