package admin

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// repairTimeout is the time that a node gets for a seek or a redrive, which
	// may go through a large backlog.
	repairTimeout = 5 * time.Minute
	// maxChosen bounds the dead letters that one redrive names.
	maxChosen = 1000
	// maxEstimate is the largest difference of sequences that is taken for a
	// count. A larger one spans the sequences that a crash made the node skip.
	maxEstimate = 1 << 30
)

// A landing is where a seek would put a channel on one node.
type landing struct {
	Unfinished int64 `json:"unfinished"` // now
	// AtMost bounds the messages that would then be waiting; null if unknown.
	AtMost    *uint64 `json:"at_most"`
	Timestamp int64   `json:"timestamp,omitempty"` // of the first of them
}

func (s *Server) seek(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		To, Node string
		Preview  bool
	}](r)
	if err == nil {
		err = checkChannel(body.Target)
	}
	if err != nil {
		return err
	}
	to, err := position(body.To, body.Node)
	if err != nil {
		return err
	}
	cluster, err := s.holders(r, body.Topic, body.Node)
	if err != nil {
		return err
	}
	client := s.clientFor(r)
	if !body.Preview {
		results := fleet.Each(context.WithoutCancel(r.Context()), cluster.Nodes, func(ctx context.Context, n fleet.Node) (fleet.Sought, error) {
			return client.WithTimeout(repairTimeout).Seek(ctx, n.Address, body.Target, to)
		})
		return conclude(s, w, r, cluster, results, newEvent("seek", body.Target).on(body.Node))
	}
	rep, err := newReport(cluster, fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (landing, error) {
		return previewSeek(ctx, client, n.Address, body.Target, to)
	}))
	if err != nil {
		return err
	}
	return httpapi.JSON(w, struct {
		report[landing]
		To string `json:"to"`
	}{rep, to.String()})
}

// position reads a position for one node or, if none is named, for all of them.
func position(text, node string) (policy.Position, error) {
	text = strings.TrimSpace(text)
	p, err := policy.ParsePosition(text)
	for _, kind := range []string{"time:", "id:"} { // pages show these two without their kind
		if bare, bad := policy.ParsePosition(kind + text); bad == nil {
			p, err = bare, nil
		}
	}
	if err != nil {
		return p, badRequest("INVALID_POSITION", "%.80q is not a position: %v", text, err)
	}
	if node == "" && (p.Kind == policy.AtSeq || p.Kind == policy.AtID) {
		return p, badRequest("INVALID_POSITION", "a sequence or id means something on one node only; name the node")
	}
	return fleet.Absolute(p, time.Now()), nil
}

func previewSeek(ctx context.Context, client *fleet.Client, addr string, t fleet.Target, to policy.Position) (landing, error) {
	page, err := client.Read(ctx, addr, t.Topic, to, 1)
	if err != nil {
		return landing{}, err
	}
	stats, err := client.Stats(ctx, addr, fleet.Filter{Topic: t.Topic, Channel: t.Channel})
	if err != nil {
		return landing{}, err
	}
	channel, found := stats.Channel(t.Topic, t.Channel)
	if !found {
		return landing{}, &fleet.Error{Status: http.StatusNotFound, Code: "CHANNEL_NOT_FOUND"}
	}
	l := landing{Unfinished: channel.Unfinished(), AtMost: new(uint64)}
	if len(page.Messages) > 0 {
		topic, _ := stats.Topic(t.Topic)
		l.Timestamp, *l.AtMost = page.Messages[0].Timestamp, topic.LastSeq+1-page.Messages[0].Seq
		if *l.AtMost > maxEstimate {
			l.AtMost = nil
		}
	}
	return l, nil
}

func (s *Server) redrive(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		Messages     []struct{ Node, ID string }
		All, Discard bool
	}](r)
	if err == nil {
		err = checkChannel(body.Target)
	}
	if err != nil {
		return err
	}
	if n := len(body.Messages); body.All == (n > 0) || n > maxChosen {
		return badRequest("INVALID_BODY", `name 1 to %d messages, or else say "all":true`, maxChosen)
	}
	cluster, err := s.holders(r, body.Topic, "")
	if err != nil {
		return err
	}
	ids := make(map[string][]string)
	var chosen []fleet.Node
	for _, m := range body.Messages {
		node, found := cluster.Find(m.Node)
		if !found {
			return nodeNotFound(m.Node)
		}
		if _, ok := protocol.ParseID([]byte(m.ID)); !ok {
			return badRequest("INVALID_BODY", "%.40q is not a message id", m.ID)
		}
		if ids[node.Name] = append(ids[node.Name], m.ID); len(ids[node.Name]) == 1 {
			chosen = append(chosen, node)
		}
	}
	if body.All {
		chosen = cluster.Nodes
	}
	client := s.clientFor(r).WithTimeout(repairTimeout)
	results := fleet.Each(context.WithoutCancel(r.Context()), chosen, func(ctx context.Context, n fleet.Node) (fleet.Redriven, error) {
		return client.Redrive(ctx, n.Address, body.Target, fleet.RedriveOptions{IDs: ids[n.Name], Discard: body.Discard})
	})
	verb := "redrive"
	if body.Discard {
		verb = "discard"
	}
	return conclude(s, w, r, cluster, results, newEvent(verb, body.Target))
}

func (s *Server) kick(w http.ResponseWriter, r *httpapi.Request) error {
	body, err := readJSON[struct {
		fleet.Target
		Node, Client string
	}](r)
	if err == nil {
		err = checkChannel(body.Target)
	}
	if err != nil {
		return err
	}
	cluster, err := s.only(r, body.Node)
	if err != nil {
		return err
	}
	results := fleet.Each(r.Context(), cluster.Nodes, func(ctx context.Context, n fleet.Node) (fleet.Kicked, error) {
		return s.clientFor(r).Kick(ctx, n.Address, body.Target, body.Client)
	})
	return conclude(s, w, r, cluster, results, newEvent("kick", body.Target).on(body.Node))
}
