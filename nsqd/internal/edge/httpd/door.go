package httpd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// leaderWait is how long a request waits for its topic's home to have a
	// leader, and leaderRetry the pause between its tries.
	leaderWait  = 5 * time.Second
	leaderRetry = 25 * time.Millisecond

	// Each relayed request takes one of a member's 16,384 streams at both ends. These
	// limits leave some for replication, and keep long polls from crowding out finishes.
	maxDoorStreams = 10_240 // from other nodes' doors
	maxForwards    = 5_120  // to other nodes
	maxPolls       = 4_096  // of those, the ones that wait
)

// The values of the parameter "only", which keeps a request for a cluster topic
// to what this node stores, or away from its leftovers.
const (
	onlyNode = "node"
	onlyHome = "home"
)

// The outcomes that a leader reports to a door, and that no caller sees.
var (
	errNoMessages = &httpapi.Error{Status: http.StatusNotFound, Code: "NO_MESSAGES"}
	// errNotLeader means that the request has done nothing.
	errNotLeader = &httpapi.Error{Status: http.StatusMisdirectedRequest, Code: "NOT_LEADER",
		Detail: "the node that was asked does not lead it, or has another home for the topic"}
	// errLeadLost means that it may have taken effect.
	errLeadLost = &httpapi.Error{Status: http.StatusBadGateway, Code: "LEAD_LOST"}
)

// A route acts on one topic.
type route struct {
	method, path string
	access       httpapi.Access
	// serve acts on the parts that this node has.
	serve httpapi.Handler
	// cover makes one try at a cluster topic: at its home, on the node's leftovers, or both.
	cover func(*call, http.ResponseWriter) error
	kind  routeKind
}

// A routeKind says whether a request is sent again when its leader was lost.
type routeKind uint8

const (
	once       routeKind = iota // it is not
	repeatable                  // it is, as twice does no more than once
	paged                       // it is, unless its reply, which holds messages, has begun
)

// A Door takes the requests for cluster topics to their homes, and serves those
// that other nodes' doors bring to this one.
//
// Invariant: a success from the home was produced while one node led it, under
// the list of volumes that the door knew.
type Door struct {
	server          *server
	routes          []route
	relayed         *httpapi.Router
	transport       *http.Transport
	logger          *slog.Logger
	forwards, polls places
}

func newDoor(s *server, relayed *httpapi.Router) *Door {
	d := &Door{server: s, routes: s.topicRoutes(), relayed: relayed, transport: newTransport(s.Broker)}
	d.forwards, d.polls = make(places, maxForwards), make(places, maxPolls)
	d.logger = cmp.Or(s.Logger, slog.New(slog.DiscardHandler))
	for _, route := range d.routes {
		relayed.Handle(route.method, route.path, route.access, func(w http.ResponseWriter, r *httpapi.Request) error {
			list, _ := strconv.ParseUint(r.Header.Get(listHeader), 10, 64) // zero is no home's
			err := d.lead(route, policy.Home{Volume: r.Host, List: list}, w, r)
			if errors.Is(err, errNotLeader) {
				w.Header().Set("Connection", "close") // so that the next try looks for the leader
			}
			return err
		})
	}
	return d
}

// Run serves the streams from other nodes' doors until ctx is done.
func (d *Door) Run(ctx context.Context, streams *httpapi.Streams) error {
	defer d.transport.CloseIdleConnections()
	return streams.Serve(ctx, d.relayed, maxDoorStreams, d.logger)
}

// open returns a route's handler for outside callers.
func (d *Door) open(route route) httpapi.Handler {
	return func(w http.ResponseWriter, r *httpapi.Request) (err error) {
		topic, only := r.Query.Get("topic"), r.Query.Get("only")
		switch home, _ := d.server.Broker.Home(topic); {
		case home.Volume == "" || !protocol.ValidName(topic) || only == onlyNode:
			err = route.serve(w, r)
		case only == onlyHome || !r.Query.Has("only"):
			c := call{door: d, route: route, r: r, topic: topic, began: time.Now()}
			err = c.run(w)
		default:
			err = r.Invalid("only", "want node or home")
		}
		if errors.Is(err, errNoMessages) {
			logPage{}.write(w)
			return nil
		}
		return err
	}
}

// lead serves a request as the leader of its topic's home. If the lead ends
// meanwhile, the handler may have met only some of the topic, so its answer is void.
func (d *Door) lead(route route, home policy.Home, w http.ResponseWriter, r *httpapi.Request) error {
	leads := func() bool {
		known, here := d.server.Broker.Home(r.Query.Get("topic"))
		return here && known == home
	}
	if !leads() {
		return errNotLeader
	}
	var (
		held heldReply
		err  error
	)
	if route.kind != paged {
		err = route.serve(&held, r)
	} else if err = route.serve(w, r); err == nil {
		return nil
	}
	switch {
	case !leads() || errors.Is(err, broker.ErrNoLeader) || errors.Is(err, broker.ErrUnknownOutcome):
		return errLeadLost
	case err != nil:
		return err
	}
	return held.send(w)
}

// A call is one request for a cluster topic.
type call struct {
	door  *Door
	route route
	r     *httpapi.Request
	topic string
	body  []byte // kept, as each try needs it
	began time.Time
	// giveUp is when it stops waiting for a leader.
	giveUp time.Time
	// inDoubt says that a try has ended with no answer.
	inDoubt bool
}

// run tries until there is an answer, or another try would be unsafe or late.
func (c *call) run(w http.ResponseWriter) error {
	c.giveUp = c.began.Add(leaderWait)
	for ctx := c.r.Context(); ; {
		err := c.route.cover(c, w)
		lost := errors.Is(err, errLeadLost)
		if !lost && !errors.Is(err, errNotLeader) {
			return err
		}
		c.inDoubt = c.inDoubt || lost
		if lost && c.route.kind == once || time.Until(c.giveUp) < leaderRetry || ctx.Err() != nil {
			return c.failure(err)
		}
		time.Sleep(leaderRetry)
	}
}

func (c *call) failure(last error) error {
	if c.inDoubt && c.route.method != http.MethodGet {
		return httpapi.Errorf(http.StatusInternalServerError, "INTERNAL_ERROR",
			"the leader of the home of topic %s gave no answer, so the request may or may not have taken effect", c.topic)
	}
	return httpapi.Errorf(http.StatusServiceUnavailable, "NO_LEADER",
		"no leader of the home of topic %s took the request in time, so it has done nothing (%v)", c.topic, last)
}

// atHome serves the request, with another query, wherever the home is led.
func (c *call) atHome(w http.ResponseWriter, route route, query url.Values) error {
	switch home, here := c.door.server.Broker.Home(c.topic); {
	case home.Volume == "": // its policy has just changed
		return c.with(query, w, route.serve)
	case here:
		return c.with(query, w, func(w http.ResponseWriter, r *httpapi.Request) error { return c.door.lead(route, home, w, r) })
	default:
		return c.forward(w, route, home, query)
	}
}

// with runs a handler on this node, as if the request had another query.
func (c *call) with(query url.Values, w http.ResponseWriter, h httpapi.Handler) error {
	defer func(given url.Values) { c.r.Query = given }(c.r.Query)
	if c.r.Query = query; c.body != nil {
		c.r.Body = io.NopCloser(bytes.NewReader(c.body))
	}
	return h(w, c.r)
}

// queryWith returns the request's query with other values for one parameter.
func (c *call) queryWith(name string, values ...string) url.Values {
	query := maps.Clone(c.r.Query)
	if query[name] = values; len(values) == 0 {
		delete(query, name)
	}
	return query
}

func (d *Door) route(path string) route {
	return d.routes[slices.IndexFunc(d.routes, func(r route) bool { return r.path == path })]
}
