package cluster

import (
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/httpapi"
)

// Mount registers the routes that every daemon serves: /lookup, /topics,
// /channels, /nodes, /members, /volumes and /policy.
func (m *Member) Mount(rt *httpapi.Router) {
	rt.HandleTopic(http.MethodGet, "/lookup", httpapi.Open, m.getLookup)
	rt.HandleFiltered(http.MethodGet, "/topics", httpapi.Open, m.getTopics)
	rt.HandleTopic(http.MethodGet, "/channels", httpapi.Open, m.getChannels)
	rt.HandleFiltered(http.MethodGet, "/nodes", httpapi.Open, m.getNodes)
	rt.Handle(http.MethodGet, "/members", httpapi.Open, m.getMembers)
	rt.Handle(http.MethodGet, "/volumes", httpapi.Open, m.getVolumes)
	rt.HandleFiltered(http.MethodGet, "/policy", httpapi.Open, m.getPolicy)
	for _, method := range []string{http.MethodPut, http.MethodPatch, http.MethodDelete} {
		rt.HandleTopic(method, "/policy", httpapi.PolicyAdmin, m.writePolicy)
	}
	rt.Handle(http.MethodPost, "/policy/confirm", httpapi.PolicyAdmin, m.postConfirm)
}

func (m *Member) getLookup(w http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Required("topic")
	if err != nil {
		return err
	}
	m.holdLookup(r.Context(), topic)
	channels, producers, found := m.lookupWildcard(topic)
	if !found {
		return &httpapi.Error{Status: http.StatusNotFound, Code: "TOPIC_NOT_FOUND"}
	}
	return httpapi.JSON(w, struct {
		Channels  []string `json:"channels"`
		Producers []Node   `json:"producers"`
	}{channels, producers})
}

func (m *Member) getTopics(w http.ResponseWriter, r *httpapi.Request) error {
	topics := slices.DeleteFunc(m.Topics(), func(topic string) bool { return !r.Token.Covers(topic) })
	return httpapi.JSON(w, map[string][]string{"topics": topics})
}

func (m *Member) getChannels(w http.ResponseWriter, r *httpapi.Request) error {
	topic, err := r.Required("topic")
	if err != nil {
		return err
	}
	channels, _, _ := m.lookupWildcard(topic)
	return httpapi.JSON(w, map[string][]string{"channels": channels})
}

func (m *Member) getNodes(w http.ResponseWriter, r *httpapi.Request) error {
	type producer struct {
		Node
		Stock      bool     `json:"stock"`
		Member     string   `json:"member"`
		Topics     []string `json:"topics"`
		Tombstones []bool   `json:"tombstones"`
	}
	producers := []producer{}
	for _, l := range m.Nodes() {
		p := producer{Node: l.Node, Stock: l.MillraceVersion == "", Member: l.Member, Topics: []string{}, Tombstones: []bool{}}
		for _, h := range l.Holdings {
			if r.Token.Covers(h.Topic) {
				p.Topics = append(p.Topics, h.Topic)
				p.Tombstones = append(p.Tombstones, !h.TombstonedAt.IsZero())
			}
		}
		producers = append(producers, p)
	}
	return httpapi.JSON(w, map[string][]producer{"producers": producers})
}

func (m *Member) postConfirm(w http.ResponseWriter, r *httpapi.Request) error {
	if err := m.confirm(); err != nil {
		return httpapi.Errorf(http.StatusInternalServerError, "NOT_SAVED", "the wait is over, but will begin again at a restart: %v", err)
	}
	return m.getPolicy(w, r)
}

func (m *Member) getMembers(w http.ResponseWriter, _ *httpapi.Request) error {
	m.lock()
	waitingFor, blocked, absent := m.waitingForLocked(), m.udpBlockedLocked(), m.absencesLocked(time.Now())
	m.unlock()
	return httpapi.JSON(w, struct {
		Gossip      bool      `json:"gossip"`
		ClusterName string    `json:"cluster_name"`
		Encrypted   bool      `json:"encrypted"`
		Settled     bool      `json:"settled"`
		WaitingFor  string    `json:"waiting_for"`
		UDPBlocked  []string  `json:"udp_blocked"`
		Members     []Peer    `json:"members"`
		Absent      []Absence `json:"absent"`
	}{m.port != nil, m.opts.Gossip.ClusterName, m.ring != nil, m.isSettled(), waitingFor, blocked, m.Members(), absent})
}
