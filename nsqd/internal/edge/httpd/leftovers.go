package httpd

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// This file divides requests for a cluster topic between its home and the door's
// leftovers: the parts that are older than the home, or hold dead letters and forwards.

// A long poll at another node comes back this often, to look at the door's
// leftovers if it has some, and else for whether it has.
const (
	leftoverPoll = time.Second
	homePoll     = 10 * time.Second
)

// leftovers returns the parts that the request must cover beside the home, or nil.
// The leader has none, as its handlers cover all of its parts.
func (c *call) leftovers() *node.Topic {
	n := c.door.server.Broker
	if _, here := n.Home(c.topic); here || c.r.Query.Has("only") || !n.HasLeftovers(c.topic) {
		return nil
	}
	t, _ := n.Topic(c.topic) // nil if they have just gone
	return t
}

func (c *call) homeOnly(w http.ResponseWriter) error { return c.atHome(w, c.route, c.r.Query) }

func notFound(err error) bool {
	refused, ok := errors.AsType[*httpapi.Error](err)
	return ok && refused.Status == http.StatusNotFound
}

// everywhere serves the request at the home and then on the leftovers. It is
// enough that one of them has what it names.
func (c *call) everywhere(w http.ResponseWriter) error {
	if c.leftovers() == nil {
		return c.homeOnly(w)
	}
	var home heldReply
	return c.thenLeftovers(w, &home, c.homeOnly(&home), c.r.Query)
}

// thenLeftovers follows the home's reply or error with the leftovers' share.
func (c *call) thenLeftovers(w http.ResponseWriter, home *heldReply, homeErr error, query url.Values) error {
	if homeErr != nil && !notFound(homeErr) {
		return homeErr
	}
	var own heldReply
	switch err := c.with(query, &own, c.route.serve); {
	case homeErr != nil && err != nil:
		return err
	case err != nil && !notFound(err):
		if refused, ok := errors.AsType[*httpapi.Error](err); ok {
			return httpapi.Errorf(refused.Status, refused.Code, "done at the topic's home, but not in this node's leftovers: %s", refused.Detail)
		}
		return err
	}
	return home.sendSum(w, &own)
}

// setUp is everywhere for a state that new messages must meet too. So what only
// the leftovers have is first made at the home.
func (c *call) setUp(w http.ResponseWriter) error {
	t := c.leftovers()
	if t == nil {
		return c.homeOnly(w)
	}
	create := []string{"/topic/create"}
	if _, err := t.Channel(c.r.Query.Get("channel")); err == nil && strings.HasPrefix(c.route.path, "/channel/") {
		create = append(create, "/channel/create")
	}
	for _, path := range create {
		if err := c.atHome(new(heldReply), c.door.route(path), c.r.Query); err != nil {
			return err
		}
	}
	return c.everywhere(w)
}

// delete succeeds if there is nothing to delete, since NSQ's tools send it to
// each of the doors that a lookup lists.
func (c *call) delete(w http.ResponseWriter) error {
	if err := c.everywhere(w); !notFound(err) {
		return err
	}
	return nil
}

// redrive leaves the leftovers what the home has not used of the limit.
func (c *call) redrive(w http.ResponseWriter) error {
	limit, err := c.r.Int("limit", 0, 1, math.MaxInt32)
	if limit == 0 || err != nil || c.leftovers() == nil {
		return c.everywhere(w)
	}
	var home heldReply
	err = c.homeOnly(&home)
	left := int64(limit) - home.count("redriven") - home.count("discarded")
	if left == 0 {
		return home.send(w)
	}
	return c.thenLeftovers(w, &home, err, c.queryWith("limit", strconv.FormatInt(left, 10)))
}

// A place is the parts that a position lies in.
type place uint8

const (
	inHome place = iota
	inLeftovers
	inBoth
)

func (c *call) locate(p policy.Position) (place, error) {
	t := c.leftovers()
	switch home, here := c.door.server.Broker.Home(c.topic); {
	case p.Part == broker.LocalVolume && !here, t != nil && t.Holds(p):
		return inLeftovers, nil
	case t == nil, p.Kind == policy.AtID, p.Part != "":
		return inHome, nil
	case p.Kind == policy.AtSeq:
		return 0, invalidRequest("this node has leftovers of the topic, with sequences of their own: want %s@%s for the home, or only=node", p, home.Volume)
	}
	return inBoth, nil
}

// byPosition serves a request wherever the position in one of its parameters lies.
func byPosition(name string) func(*call, http.ResponseWriter) error {
	return func(c *call, w http.ResponseWriter) error {
		p, err := position(c.r, name)
		if err != nil {
			return err
		}
		switch where, err := c.locate(p); {
		case err != nil:
			return err
		case where == inLeftovers:
			return c.with(c.r.Query, w, c.route.serve)
		case where == inHome:
			return c.homeOnly(w)
		}
		return c.everywhere(w)
	}
}

// byMessage sends each receipt and id to where its message is.
func (c *call) byMessage(w http.ResponseWriter) error {
	t := c.leftovers()
	if t == nil {
		return c.homeOnly(w)
	}
	holdsID := func(text string) bool {
		id, ok := protocol.ParseID([]byte(text))
		return ok && t.Holds(policy.Position{Kind: policy.AtID, ID: id})
	}
	own, other := c.queryWith("receipt"), c.queryWith("receipt")
	for name, holds := range map[string]func(string) bool{"receipt": t.HoldsReceipt, "id": holdsID} {
		own.Del(name)
		other.Del(name)
		for _, value := range c.r.Query[name] {
			if holds(value) {
				own.Add(name, value)
			} else {
				other.Add(name, value)
			}
		}
	}
	switch {
	case !own.Has("receipt") && !own.Has("id"):
		return c.homeOnly(w)
	case !other.Has("receipt") && !other.Has("id"):
		return c.with(own, w, c.route.serve)
	case c.body != nil:
		return errOneReply
	}
	var home heldReply
	if err := c.atHome(&home, c.route, other); err != nil {
		return err
	}
	return c.thenLeftovers(w, &home, nil, own)
}

func (c *call) finish(w http.ResponseWriter) error {
	reply, err := c.r.Bool("reply", false)
	if reply && c.body == nil {
		c.route.kind = once // the reply may have been published, though the finish was lost
		c.body, err = c.r.ReadBody(c.door.server.MaxMsgSize, "MSG_TOO_BIG")
	}
	if err != nil {
		return err
	} else if c.r.Query.Has("upto") {
		return byPosition("upto")(c, w)
	}
	return c.byMessage(w)
}

// leftoversFirst writes a page of leftover messages and reports true, if there are any.
func (c *call) leftoversFirst(w http.ResponseWriter, query url.Values) (done bool, err error) {
	if c.leftovers() == nil {
		return false, nil
	}
	err = c.with(query, w, c.route.serve)
	none := notFound(err) || errors.Is(err, broker.ErrNoLeader) || errors.Is(err, broker.ErrClosed)
	return !none, err
}

func (c *call) peek(w http.ResponseWriter) error {
	done, ownErr := c.leftoversFirst(w, c.r.Query)
	if done {
		return ownErr
	}
	err := c.homeOnly(w)
	if notFound(err) && errors.Is(ownErr, errNoMessages) {
		return errNoMessages
	}
	return err
}

func (c *call) pull(w http.ResponseWriter) error {
	_, _, o, err := c.door.server.pullOptions(c.r)
	if err != nil {
		return err
	}
	for end := c.began.Add(o.Wait); ; {
		if done, err := c.leftoversFirst(w, c.queryWith("wait")); done {
			return err
		}
		err := c.poll(w, max(time.Until(end), 0))
		waiting := time.Now().Before(end)
		if none := errors.Is(err, errNoMessages); err != nil && c.r.Context().Err() != nil {
			return errNoMessages // the caller has left, or the node is stopping
		} else if waiting && (none || errors.Is(err, errLeadLost)) {
			c.giveUp = time.Now().Add(leaderWait)
		}
		if !waiting || !errors.Is(err, errNoMessages) {
			return err
		}
	}
}

// poll waits at the home for some or all of a time.
func (c *call) poll(w http.ResponseWriter, wait time.Duration) error {
	if _, here := c.door.server.Broker.Home(c.topic); !here && wait > 0 {
		if err := c.door.polls.take("pulls are waiting at other nodes"); err != nil {
			return err
		}
		defer c.door.polls.leave()
		if wait = min(wait, homePoll); c.leftovers() != nil {
			wait = min(wait, leftoverPoll)
		}
	}
	return c.atHome(w, c.route, c.queryWith("wait", wait.String()))
}

// cover goes through the leftovers, and then through the home.
func (own pager) cover(c *call, w http.ResponseWriter) error {
	from, err := position(c.r, "from")
	if err != nil {
		return err
	}
	where, err := c.locate(from)
	if err != nil {
		return err
	} else if where == inHome || from.Kind == policy.Newest {
		return c.homeOnly(w)
	}
	since := from.Time // where the home starts, unless that is at its oldest
	if from.Kind == policy.Ago {
		since = time.Now().Add(-from.Ago)
	}
	var page logPage
	if t := c.leftovers(); t != nil && (where == inBoth || t.Holds(from)) {
		if page, err = own(c.r); err != nil {
			return err
		}
		page.next.Part, page.next.Time = cmp.Or(page.next.Part, broker.LocalVolume), since
	}
	if len(page.messages) > 0 || page.stopped {
		page.last = false // the home is still to come
	} else {
		start := policy.Position{Kind: policy.Oldest}
		if !since.IsZero() {
			start = policy.Position{Kind: policy.AtTime, Time: since}
		}
		if err := c.atHome(w, c.route, c.queryWith("from", start.String())); !notFound(err) || page.next.Kind == policy.Unset {
			return err
		}
	}
	page.write(w)
	return nil
}
