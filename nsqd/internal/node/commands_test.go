package node_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/node/pubopt"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs/faultfs"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

type command func(s *script, args []string) string

// commands holds the steps that a script can take, each after its arguments.
var commands = map[string]command{
	// The node.
	"option":    quiet(func(s *script, a []string) { s.assign(&s.opts, a) }), // Field=N...
	"sleep":     quiet(func(s *script, a []string) { sleep(s.duration(a[0])) }),
	"clock":     quiet(func(s *script, a []string) { s.skew.Add(s.number(a[0])) }), // STEP
	"restart":   func(s *script, _ []string) string { err := s.Close(); s.Node = nil; return result(err) },
	"kill":      quiet(func(s *script, _ []string) { s.die(s.fs.Kill()) }),
	"powercut":  quiet(func(s *script, _ []string) { s.die(s.fs.Crash(0)) }),
	"draining":  quiet(func(s *script, a []string) { s.SetDraining(a[0] == "on") }),
	"stopping":  quiet(func(s *script, _ []string) { s.Stopping() }),
	"health":    func(s *script, _ []string) string { return result(s.Ready()) },
	"errors":    func(s *script, _ []string) string { return result(nil, strings.Count(s.log.String(), "level=ERROR")) },
	"unsettled": quiet(func(s *script, _ []string) { s.cluster.unsettled = true }),
	"cluster":   quiet(func(s *script, a []string) { s.cluster.set(a[0], a[1:]); s.Settle() }), // TOPIC CHANNEL...
	"doubt":     quiet(func(s *script, _ []string) { s.Unsettle() }),
	"freeze":    quiet(func(s *script, a []string) { s.frozen.Store(a[0] == "on") }),
	"revive":    quiet(func(s *script, a []string) { s.Revive(a[0], a[1], len(a) > 2) }), // TOPIC CHANNEL [missed]
	"listed":    func(s *script, _ []string) string { return list(slices.Sorted(maps.Keys(s.cluster.listed))) },
	"policy": quiet(func(s *script, a []string) { // PLACE JSON
		topic, channel, _ := strings.Cut(a[0], "/")
		s.setPolicy(topic, channel, a[1])
	}),
	"saved-policy": quiet((*script).savedPolicy),                                                                   // PLACE JSON
	"log-count":    func(s *script, a []string) string { return result(nil, strings.Count(s.log.String(), a[0])) }, // WORD

	// The disk.
	"room":   quiet(func(s *script, a []string) { s.fs.SetCapacity(s.fs.Used() + s.number(a[0])) }), // BYTES
	"mend":   quiet(func(s *script, _ []string) { s.fs.SetFault(nil) }),
	"fail":   quiet((*script).fail),                                                                         // ERRNO KIND [GLOB]
	"disk":   func(s *script, a []string) string { return s.compare(struct{ Used int64 }{s.fs.Used()}, a) }, // Used<N
	"files":  func(s *script, a []string) string { return result(nil, len(s.files(a[0]))) },                 // GLOB
	"damage": quiet((*script).damage),                                                                       // HOW GLOB [N]
	"ops": func(s *script, a []string) string { // DURATION Calls<N: the file operations meanwhile
		before := s.fs.Ops()
		sleep(s.duration(a[0]))
		return s.compare(struct{ Calls int }{s.fs.Ops() - before}, a[1:])
	},

	// Publishing.
	"pub":  func(s *script, a []string) string { return s.pub(a[0], a[1:]...) }, // TOPIC?QUERY BODY...
	"fill": (*script).fill,                                                      // TOPIC?QUERY COUNT SIZE

	// Administration: each takes a place first.
	"create":  (*script).create,
	"delete":  (*script).delete,
	"stat":    (*script).stat, // Field=X...
	"pause":   onQueue(func(q queue) error { return q.SetPaused(true) }),
	"unpause": onQueue(func(q queue) error { return q.SetPaused(false) }),
	"empty":   onQueue(func(q queue) error { _, err := q.Empty(); return err }),
	"read":    onTopic((*script).read), // POSITION [LIMIT]
	"meta":    onTopic((*script).meta), // POSITION
	"trim": onTopic(func(s *script, t *node.Topic, a []string) string { // POSITION [force] => dropped
		trimmed, err := t.Trim(s.position(a[0]), len(a) > 1)
		return result(err, trimmed.Dropped)
	}),
	"seek": onChannel(func(s *script, c *node.Channel, a []string) string { // POSITION => previous now
		previous, now, err := c.Seek(s.position(a[0]))
		return result(err, previous.Seq, now.Seq)
	}),
	"cancel": func(s *script, a []string) string { return s.cancel(a, false) }, // KEY or @BODY => count [letters]
	"erase":  func(s *script, a []string) string { return s.cancel(a, true) },
	"traces": func(s *script, a []string) string { return result(nil, len(s.traces(a[0]))) },                  // BYTES => files
	"states": onTopic((*script).states),                                                                       // KEY
	"kick":   onChannel(func(_ *script, c *node.Channel, a []string) string { return counted(c.Kick(a[0])) }), // CLIENT
	"peek":   onChannel((*script).peek),                                                                       // STATE
	"redrive": onChannel(func(s *script, c *node.Channel, a []string) string { // LIMIT BODY...
		return counted(c.Redrive(broker.RedriveOptions{Limit: int(s.number(a[0])), IDs: s.idsOf(a[1:])}))
	}),
	"discard": onChannel(func(_ *script, c *node.Channel, _ []string) string {
		return counted(c.Redrive(broker.RedriveOptions{Discard: true}))
	}),

	// Connections: each takes the client's name first.
	"sub":     (*script).sub, // PLACE RDY Field=N...
	"rdy":     quiet(func(s *script, a []string) { s.clients[a[0]].SetReady(int(s.number(a[1]))) }),
	"close":   quiet(func(s *script, a []string) { s.clients[a[0]].Close() }),
	"evicted": func(s *script, a []string) string { return result(nil, s.clients[a[0]].evicted.Load()) },
	"recv":    func(s *script, a []string) string { return list(s.recv(s.clients[a[0]])) },
	"fin":     func(s *script, a []string) string { return held(len(s.clients[a[0]].Finish(s.idsOf(a[1:]), nil)) == 0) },
	"req": func(s *script, a []string) string {
		return held(s.clients[a[0]].Requeue(s.ids[a[1]], s.duration(a[2])))
	},
	"refuse": func(s *script, a []string) string { // BODY...: requeue each at once
		return held(!slices.ContainsFunc(s.idsOf(a[1:]), func(id protocol.ID) bool { return !s.clients[a[0]].Requeue(id, 0) }))
	},
	"touch": func(s *script, a []string) string { return held(s.clients[a[0]].Touch(s.ids[a[1]])) },
	"drain": (*script).drain, // PLACE: a passing client finishes all that it can get

	// Pulling: each takes a place first.
	"pull":    (*script).pull, // MAX [WAIT]
	"abandon": onChannel(func(s *script, c *node.Channel, _ []string) string { c.Abandon(s.pulled); return "" }),
	"ack": onChannel(func(s *script, c *node.Channel, a []string) string { // BODY...
		return counted(c.Finish(broker.FinishOptions{Receipts: s.receiptsOf(a)}))
	}),
	"ack-id": onChannel(func(s *script, c *node.Channel, a []string) string { // BODY...
		return counted(c.Finish(broker.FinishOptions{IDs: s.idsOf(a), Undelivered: true}))
	}),
	"ack-upto": onChannel(func(s *script, c *node.Channel, a []string) string { // POSITION
		return counted(c.Finish(broker.FinishOptions{UpTo: s.position(a[0]), Undelivered: true}))
	}),
	"ack-reply": onChannel(func(s *script, c *node.Channel, a []string) string { // BODY REPLY
		return counted(c.Finish(broker.FinishOptions{Receipts: s.receiptsOf(a[:1]), Reply: []byte(a[1])}))
	}),
	"nack": onChannel(func(s *script, c *node.Channel, a []string) string { // BODY DELAY
		return result(c.Requeue(s.receiptsOf(a[:1]), s.duration(a[1])))
	}),
	"reject": onChannel(func(s *script, c *node.Channel, a []string) string { // REASON BODY...
		return counted(c.Reject(broker.FinishOptions{IDs: s.idsOf(a[1:])}, strings.Trim(a[0], "-")))
	}),
	"renew": onChannel(func(s *script, c *node.Channel, a []string) string { return result(c.Touch(s.receiptsOf(a))) }),
}

func quiet(f func(*script, []string)) command {
	return func(s *script, args []string) string {
		f(s, args)
		return ""
	}
}

func counted(n int, err error) string { return result(err, n) }

func held(ok bool) string {
	if ok {
		return ""
	}
	return "not held"
}

func onTopic(f func(*script, *node.Topic, []string) string) command {
	return func(s *script, args []string) string {
		t, err := s.Topic(args[0])
		if err != nil {
			return result(err)
		}
		return f(s, t, args[1:])
	}
}

func onChannel(f func(*script, *node.Channel, []string) string) command {
	return func(s *script, args []string) string {
		topic, channel, _ := strings.Cut(args[0], "/")
		c, err := s.channel(topic, channel)
		if err != nil {
			return result(err)
		}
		return f(s, c, args[1:])
	}
}

// A queue is a topic or a channel.
type queue interface {
	SetPaused(bool) error
	Empty() (int64, error)
}

func onQueue(f func(queue) error) command {
	return func(s *script, args []string) string {
		if strings.Contains(args[0], "/") {
			return onChannel(func(_ *script, c *node.Channel, _ []string) string { return result(f(c)) })(s, args)
		}
		return onTopic(func(_ *script, t *node.Topic, _ []string) string { return result(f(t)) })(s, args)
	}
}

// savedPolicy adds a channel's policy unchecked, as an older node may have.
func (s *script) savedPolicy(args []string) {
	var p policy.Policy
	p.Topic, p.Channel, _ = strings.Cut(args[0], "/")
	must(s.t, json.Unmarshal([]byte(args[1]), &p.Fields))
	s.policies = append(s.policies, p)
	s.SetPolicies(policy.NewSet(s.policies, nil))
}

func (s *script) position(text string) policy.Position {
	p, err := policy.ParsePosition(s.expand(text))
	must(s.t, err)
	return p
}

func (s *script) files(glob string) []string {
	return slices.DeleteFunc(s.fs.Files(), func(name string) bool { return !policy.Match(glob, name) })
}

func (s *script) fail(args []string) {
	errno := map[string]error{"EIO": syscall.EIO, "EMFILE": syscall.EMFILE}[args[0]]
	s.fs.SetFault(func(op faultfs.Op) error {
		if string(op.Kind) == args[1] && (len(args) < 3 || policy.Match(args[2], op.Name)) {
			return errno
		}
		return nil
	})
}

// damage stops the broker cleanly, and harms the first or Nth file that matches.
func (s *script) damage(args []string) {
	must(s.t, s.Close())
	s.Node = nil
	name := s.files(args[1])[s.number(append(args, "0")[2])]
	if args[0] == "remove" {
		must(s.t, s.fs.Remove(path.Clean(name)))
		return
	}
	s.fs.Edit(name, func(data []byte) []byte {
		switch args[0] {
		case "flip":
			data[len(data)/2] ^= 1
		case "cut":
			data = data[:len(data)-5]
		case "zero":
			clear(data)
		}
		return data
	})
}

func (s *script) pub(target string, bodies ...string) string {
	topic, query := pubopt.Split(s.expand(target))
	o, err := pubopt.Parse(query, pubopt.Limits{MaxDefer: 1000 * time.Hour})
	must(s.t, err)
	p := s.publish(topic, o, bodies...)
	if p.Duplicate {
		return "duplicate"
	}
	for i := range min(p.Stored, len(bodies)) {
		s.ids[strings.TrimRight(bodies[i], ".")] = p.ID + protocol.ID(i)
	}
	return result(p.Err)
}

// fill publishes m1, m2 and so on, padded, until one is refused.
func (s *script) fill(args []string) string {
	for i := range s.number(args[1]) {
		body := fmt.Sprint("m", i+1)
		if refusal := s.pub(args[0], body+strings.Repeat(".", int(s.number(args[2]))-len(body))); refusal != "" {
			return refusal
		}
	}
	return ""
}

func (s *script) create(places []string) string {
	for _, place := range places {
		topic, channel, _ := strings.Cut(place, "/")
		t, err := s.CreateTopic(topic)
		if err == nil && channel != "" {
			_, err = t.CreateChannel(channel)
		}
		if err != nil {
			return result(err)
		}
	}
	return ""
}

func (s *script) delete(args []string) string {
	topic, channel, ok := strings.Cut(args[0], "/")
	t, err := s.Topic(topic)
	if !ok || err != nil {
		return result(s.DeleteTopic(topic, nil))
	}
	return result(t.DeleteChannel(channel))
}

func (s *script) stat(args []string) string {
	topic, channel, ok := strings.Cut(args[0], "/")
	switch stats := s.Stats(broker.StatsFilter{Topic: topic, Channel: channel, Clients: true}); {
	case len(stats) == 0:
		return "absent"
	case ok:
		return s.compare(stats[0].Channels[0], args[1:])
	default:
		return s.compare(stats[0], args[1:])
	}
}

func (s *script) read(t *node.Topic, args []string) string {
	messages, _, err := t.Read(s.position(args[0]), int(s.number(append(args, "10000")[1])), nil)
	var labels []string
	for i := range messages {
		labels = append(labels, label(&messages[i]))
	}
	return result(err, list(labels))
}

// meta shows a message's keys and headers, but for those that vary by run.
func (s *script) meta(t *node.Topic, args []string) string {
	messages, _, err := t.Read(s.position(args[0]), 1, nil)
	must(s.t, err)
	m := messages[0].Metadata()
	delete(m.Headers, "millrace-origin-id")
	return result(nil, m.Keys, url.Values(m.Headers).Encode())
}

func (s *script) peek(c *node.Channel, args []string) string {
	states := map[string]broker.State{"ready": broker.Ready, "in_flight": broker.InFlight, "deferred": broker.Deferred}
	peeked, err := c.Peek(states[args[0]], 3, nil)
	var labels []string
	for _, p := range peeked {
		if p.Until.IsZero() {
			labels = append(labels, label(&p.Message))
		} else {
			labels = append(labels, fmt.Sprintf("%s(%s+%s)", label(&p.Message), p.Holder, p.Until.Sub(s.opts.Now())))
		}
	}
	return result(err, list(labels))
}

func (s *script) sub(args []string) string {
	topic, channel, _ := strings.Cut(args[1], "/")
	o := broker.ConsumerOptions{RemoteAddress: args[0]}
	s.assign(&o, args[3:])
	c, err := s.subscribe(topic, channel, o)
	if err == nil {
		s.clients[args[0]] = c
		c.SetReady(int(s.number(args[2])))
	}
	return result(err)
}

func (s *script) recv(c *client) (labels []string) {
	c.receive(func(m *broker.Message) { labels = append(labels, s.note(m)) })
	return labels
}

func (s *script) drain(args []string) string {
	if refusal := s.sub([]string{"drainer", args[0], "1000"}); refusal != "" {
		return refusal
	}
	c := s.clients["drainer"]
	defer c.Close()
	synctest.Wait() // the channel may have keys to read
	var labels []string
	c.receive(func(m *broker.Message) {
		labels = append(labels, s.note(m))
		c.Finish([]protocol.ID{m.ID}, nil)
	})
	return list(labels)
}

func (s *script) pull(args []string) string {
	topic, channel, _ := strings.Cut(args[0], "/")
	o := broker.PullOptions{Max: int(s.number(args[1])), Wait: s.duration(append(args, "0")[2]), RemoteAddress: "puller"}
	pulled, err := s.Pull(s.t.Context(), topic, channel, o)
	var labels []string
	for _, p := range pulled {
		labels = append(labels, s.note(&p.Message))
		s.receipts[string(p.Body)] = p.Receipt
	}
	s.pulled = pulled
	return result(err, list(labels))
}
