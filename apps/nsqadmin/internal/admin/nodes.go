package admin

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
)

func (s *Server) getNodes(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.discover(r)
	if err != nil {
		return err
	}
	type holding struct {
		Topic      string `json:"topic"`
		Tombstoned bool   `json:"tombstoned"`
	}
	type node struct {
		fleet.Profile
		Registrations []string  `json:"remote_addresses"`
		Topics        []holding `json:"topics"`
		OutOfDate     bool      `json:"out_of_date"`
	}
	var newest []int
	for _, n := range cluster.Nodes {
		if v := release(n.Version); slices.Compare(v, newest) > 0 {
			newest = v
		}
	}
	nodes := []node{}
	for _, n := range cluster.Nodes {
		entry := node{n.Profile, n.Registrations, []holding{}, slices.Compare(release(n.Version), newest) < 0}
		for _, topic := range slices.Sorted(maps.Keys(n.Topics)) {
			entry.Topics = append(entry.Topics, holding{topic, n.Topics[topic]})
		}
		nodes = append(nodes, entry)
	}
	return httpapi.JSON(w, struct {
		warning
		Nodes []node `json:"nodes"`
	}{warn(cluster.Failures), nodes})
}

// release returns a version's three numbers, which are zero if it has no such form.
func release(version string) []int {
	v := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil {
		clear(v)
	}
	return v
}

func (s *Server) getNode(w http.ResponseWriter, r *httpapi.Request) error {
	cluster, err := s.only(r, r.Param("node"))
	if err != nil {
		return err
	}
	stats, partial, err := s.gather(r, cluster, fleet.Filter{Clients: true})
	if err != nil {
		return err
	}
	reply := struct {
		warning
		Node     string         `json:"node"`
		Topics   []topicFigures `json:"topics"`
		Messages int64          `json:"total_messages"`
		Clients  int64          `json:"total_clients"`
	}{warning: partial, Node: stats[0].Node.Name, Topics: []topicFigures{}}
	for _, t := range stats[0].Value.Topics {
		reply.Topics = append(reply.Topics, topicOn(stats[0].Node, t, time.Now()))
		reply.Messages += t.Messages
		for _, c := range t.Channels {
			reply.Clients += c.ClientCount
		}
	}
	return httpapi.JSON(w, reply)
}
