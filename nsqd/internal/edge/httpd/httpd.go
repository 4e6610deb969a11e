// Package httpd is nsqd's HTTP edge: it checks requests, calls the broker, and
// turns the result into a reply. docs/http-api.md describes the routes.
//
// Invariants: every parameter is checked before the broker is asked to change
// anything; memory that grows with a request or its reply is taken from the
// router's budget first; and a long poll holds none, and ends with its context.
package httpd

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/httpapi"
)

// The limits of a request. Past maxWaiters it gets 429, past the others 400.
const (
	maxMessages = 10_000          // asked for by one pull, peek or read
	maxWait     = 5 * time.Minute // of a pull or a /request
	maxWaiters  = 8192            // pulls and /requests that wait at once; half of the connections
)

// Options holds what the routes serve, and the limits that flags set.
type Options struct {
	Broker  *node.Node
	Stats   *stats.Source
	Metrics http.Handler
	Drainer Drainer // nil leaves /drain out
	Info    Info

	MaxMsgSize, MaxBodySize        int64
	MaxReqTimeout, MaxDeferTimeout time.Duration
}

type server struct {
	Options
	waiters      chan struct{} // holds a token for each request that waits
	statsEntries atomic.Int64  // in the last report of every topic
}

// Mount registers nsqd's routes, except /config and those of the cluster.
func Mount(rt *httpapi.Router, o Options) {
	s := &server{Options: o, waiters: make(chan struct{}, maxWaiters)}
	s.mount(rt)
}

func (s *server) mount(rt *httpapi.Router) {
	const get, post = http.MethodGet, http.MethodPost

	rt.Mount(get, "/ping", httpapi.Open, http.HandlerFunc(s.ping))
	rt.Mount(get, "/metrics", httpapi.Open, s.Metrics)
	rt.Handle(get, "/ready", httpapi.Open, s.ready)
	rt.Handle(get, "/info", httpapi.Open, s.info)
	rt.Handle(get, "/stats", httpapi.Open, s.stats)

	rt.Handle(post, "/pub", httpapi.NSQPublish, s.pub)
	rt.Handle(post, "/mpub", httpapi.NSQPublish, s.mpub)
	rt.Handle(post, "/request", httpapi.Publish, s.request)

	rt.Handle(post, "/topic/create", httpapi.NSQAdmin, s.createTopic)
	rt.Handle(post, "/topic/delete", httpapi.NSQAdmin, s.deleteTopic)
	rt.Handle(post, "/topic/empty", httpapi.NSQAdmin, s.emptyTopic)
	rt.Handle(post, "/topic/pause", httpapi.NSQAdmin, s.pauseTopic(true))
	rt.Handle(post, "/topic/unpause", httpapi.NSQAdmin, s.pauseTopic(false))
	rt.Handle(post, "/topic/trim", httpapi.Admin, s.trim)
	rt.Handle(get, "/topic/messages", httpapi.Browse, s.read)

	rt.Handle(post, "/channel/create", httpapi.NSQAdmin, s.createChannel)
	rt.Handle(post, "/channel/delete", httpapi.NSQAdmin, s.deleteChannel)
	rt.Handle(post, "/channel/empty", httpapi.NSQAdmin, s.onChannel(emptyChannel))
	rt.Handle(post, "/channel/pause", httpapi.NSQAdmin, s.onChannel(pauseChannel(true)))
	rt.Handle(post, "/channel/unpause", httpapi.NSQAdmin, s.onChannel(pauseChannel(false)))
	rt.Handle(post, "/channel/seek", httpapi.Admin, s.onChannel(seek))
	rt.Handle(post, "/channel/redrive", httpapi.Admin, s.onChannel(redrive))
	rt.Handle(post, "/channel/kick", httpapi.Admin, s.onChannel(kick))

	rt.Handle(post, "/channel/pull", httpapi.Consume, s.pull)
	rt.Handle(post, "/channel/fin", httpapi.Consume, s.onChannel(s.finish))
	rt.Handle(post, "/channel/req", httpapi.Consume, s.onChannel(s.requeue))
	rt.Handle(post, "/channel/touch", httpapi.Consume, s.onChannel(touch))
	rt.Handle(get, "/channel/peek", httpapi.Consume, s.onChannel(peek))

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
}

// startWaiting takes one of the places for requests that wait. The caller
// gives it back with stopWaiting.
func (s *server) startWaiting() error {
	select {
	case s.waiters <- struct{}{}:
		return nil
	default:
		return httpapi.Errorf(http.StatusTooManyRequests, "LIMIT_REACHED",
			"%d pulls and requests are waiting, which is the limit", cap(s.waiters))
	}
}

func (s *server) stopWaiting() { <-s.waiters }
