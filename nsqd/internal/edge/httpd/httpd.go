// Package httpd is nsqd's HTTP edge: it checks requests, calls the broker, and
// turns the result into a reply. docs/http-api.md describes the routes.
//
// Invariants: every parameter is checked before the broker is asked to change
// anything; memory that grows with a request or its reply is taken from the
// router's budget first; and a long poll holds none, and ends with its context.
package httpd

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/httpapi"
)

// The limits of a request. Past maxWaiters it gets 429, past the others 400.
const (
	maxMessages = 10_000          // asked for by one pull, peek, read or search
	maxWait     = 5 * time.Minute // of a pull, a /request or a drained node
	maxWaiters  = 8192            // pulls and /requests that wait at once; half of the connections
)

// Options holds what the routes serve, and the limits that flags set.
type Options struct {
	Broker  *node.Node
	Stats   *stats.Source
	Metrics http.Handler
	Drainer Drainer // nil leaves /drain out
	Info    Info
	Logger  *slog.Logger
	// OnGone is told the identity or address of a node that an operator has given up.
	OnGone func(node string)
	// OnRefusal, unless nil, is told why each publish that was let in and not stored failed.
	OnRefusal func(error)

	MaxMsgSize, MaxBodySize        int64
	MaxReqTimeout, MaxDeferTimeout time.Duration
}

type server struct {
	Options
	waiters      places       // of the requests that wait
	statsEntries atomic.Int64 // in the last report of every topic
}

// Mount registers nsqd's routes, except /config and those of the cluster. The
// caller must go on to run the door.
func Mount(rt *httpapi.Router, o Options) *Door {
	s := &server{Options: o, waiters: make(places, maxWaiters)}
	return s.mount(rt)
}

func (s *server) mount(rt *httpapi.Router) *Door {
	const get, post = http.MethodGet, http.MethodPost

	rt.MountPing(s.ping)
	rt.Mount(get, "/metrics", httpapi.Open, s.Metrics)
	rt.HandleFiltered(get, "/ready", httpapi.Open, s.ready)
	rt.HandleFiltered(get, "/info", httpapi.Open, s.info)
	rt.HandleFiltered(get, "/stats", httpapi.Open, s.stats)
	rt.HandleRights()

	rt.HandleTopic(post, "/pub", httpapi.NSQPublish, s.counted(s.pub))
	rt.HandleTopic(post, "/mpub", httpapi.NSQPublish, s.counted(s.mpub))
	rt.HandleTopic(post, "/request", httpapi.Publish, s.counted(s.request))

	door := newDoor(s, rt.Relayed())
	for _, route := range door.routes {
		h := door.open(route)
		if route.path == cancelPath {
			h = adminToErase(h)
		}
		rt.HandleTopic(route.method, route.path, route.access, s.confineDeadTopic(h))
	}

	rt.HandleTopic(get, "/topic/preview", httpapi.NSQAdmin, s.previewTopic)
	rt.HandleTopic(get, cancelPath, httpapi.Consume, s.cancel)
	rt.HandleTopic(get, "/channel/preview", httpapi.NSQAdmin, s.confineDeadTopic(s.onChannel(previewChannel)))

	rt.Handle(post, "/volume/recover", httpapi.Admin, s.recoverVolume)
	rt.Handle(post, "/volume/forget", httpapi.Admin, s.forgetNode)

	if s.Drainer != nil {
		rt.Handle(get, "/drain", httpapi.Open, s.drainStatus)
		rt.Handle(post, "/drain", httpapi.Admin, s.startDrain)
		rt.Handle(http.MethodDelete, "/drain", httpapi.Admin, s.cancelDrain)
	}

	rt.MountProfiles()
	rt.Handle(http.MethodPut, "/debug/setblockrate", httpapi.NSQAdmin, setBlockRate)
	rt.Handle(post, "/debug/freememory", httpapi.NSQAdmin, freeMemory)
	return door
}

// topicRoutes returns the routes that act on one topic, and so follow it to its home.
// A limited token may call them for its topics.
func (s *server) topicRoutes() []route {
	const get, post = http.MethodGet, http.MethodPost
	read, find := pager(s.readPage), pager(s.findPage)
	return []route{
		{post, "/topic/create", httpapi.NSQAdmin, s.createTopic, (*call).setUp, repeatable},
		{post, "/topic/delete", httpapi.NSQAdmin, s.deleteTopic, (*call).delete, once},
		{post, "/topic/empty", httpapi.NSQAdmin, s.emptyTopic, (*call).everywhere, once},
		{post, "/topic/pause", httpapi.NSQAdmin, s.pauseTopic(true), (*call).setUp, repeatable},
		{post, "/topic/unpause", httpapi.NSQAdmin, s.pauseTopic(false), (*call).setUp, repeatable},
		{post, "/topic/trim", httpapi.Admin, s.trim, byPosition("before"), once},
		{post, cancelPath, httpapi.Consume, s.cancel, (*call).cancel, repeatable},
		{get, "/topic/messages", httpapi.Browse, read.serve, read.cover, paged},
		{get, "/topic/find", httpapi.Browse, find.serve, find.cover, paged},

		{post, "/channel/create", httpapi.NSQAdmin, s.createChannel, (*call).setUp, repeatable},
		{post, "/channel/delete", httpapi.NSQAdmin, s.deleteChannel, (*call).delete, once},
		{post, "/channel/empty", httpapi.NSQAdmin, s.onChannel(emptyChannel), (*call).everywhere, once},
		{post, "/channel/pause", httpapi.NSQAdmin, s.onChannel(pauseChannel(true)), (*call).setUp, repeatable},
		{post, "/channel/unpause", httpapi.NSQAdmin, s.onChannel(pauseChannel(false)), (*call).setUp, repeatable},
		{post, "/channel/seek", httpapi.Admin, s.onChannel(seek), byPosition("to"), once},
		{post, "/channel/redrive", httpapi.Admin, s.onChannel(redrive), (*call).redrive, once},
		{post, "/channel/kick", httpapi.Admin, s.onChannel(kick), (*call).everywhere, once},

		{post, "/channel/pull", httpapi.Consume, s.pull, (*call).pull, paged},
		{post, "/channel/fin", httpapi.Consume, s.onChannel(s.finish), (*call).finish, repeatable},
		{post, "/channel/req", httpapi.Consume, s.onChannel(s.requeue), (*call).byMessage, once},
		{post, "/channel/touch", httpapi.Consume, s.onChannel(touch), (*call).byMessage, repeatable},
		{get, "/channel/peek", httpapi.Consume, s.onChannel(peek), (*call).peek, paged},
	}
}

// places holds a token for each request of some kind that is under way.
type places chan struct{}

// take takes a place, or refuses. The caller gives it back with leave.
func (p places) take(what string) error {
	select {
	case p <- struct{}{}:
		return nil
	default:
		return httpapi.Errorf(http.StatusTooManyRequests, "LIMIT_REACHED", "%d %s, which is the limit", cap(p), what)
	}
}

func (p places) leave() { <-p }

func (s *server) startWaiting() error { return s.waiters.take("pulls and requests are waiting") }
func (s *server) stopWaiting()        { s.waiters.leave() }
