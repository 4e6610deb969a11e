package client

import (
	"net/url"
	"strconv"
	"time"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/protocol"
)

// Options are the options of one publish. The zero value is a plain publish,
// which stock NSQ takes too; it refuses any other. nsqd checks the values, and
// takes up to 4 KiB of them.
type Options struct {
	// Keys are matched by channels' bind policies. The first is also the key
	// for the order and fair policies, and for [Pool.PublishByKey].
	Keys []string
	// Headers reach consumers that ask for metadata.
	Headers map[string][]string
	// Defer delays delivery. It is rounded up to a millisecond.
	Defer time.Duration
	// At, instead of Defer, delays it until a time by the node's clock.
	At time.Time
	// Priority lets the message pass others that wait, or be passed by them.
	Priority protocol.Priority

	// To and ToPattern, a regular expression, name the only channels to get
	// the message. Either implies Mandatory.
	To        []string
	ToPattern string
	// Mandatory fails the publish if no channel of the node would get it.
	Mandatory bool

	// Dedup makes the publish safe to repeat within the topic's dedup_window:
	// on the same node, or on any if the topic has the scope "cluster".
	Dedup string
	// Prepare stores the message unseen, under this token. Commit then
	// publishes it, or Abort discards it. Those two take no other option, and
	// ignore the body, which still may not be empty.
	Prepare, Commit, Abort string

	// ReplyTo is the topic for answers, and Corr an id that they will carry.
	ReplyTo, Corr string
	// Reply sends the message to the return address of this unfinished
	// request. Publish it to the request's topic: on the request's node, unless
	// the topic has the scope "cluster".
	Reply nsq.MessageID
}

// Topic returns name with the options attached, for any publish method of an
// [nsq.Producer]. An invalid name is escaped too, so that nsqd refuses it and
// cannot read options or a command in it.
func (o Options) Topic(name string) string {
	if !protocol.ValidName(name) {
		name = url.QueryEscape(name)
	}
	if query := o.query(); query != "" {
		return name + "?" + query
	}
	return name
}

func (o Options) query() string {
	q := url.Values{"key": o.Keys, "to": o.To}
	set := func(name, value string) {
		if value != "" {
			q.Set(name, value)
		}
	}
	set("to_re", o.ToPattern)
	set("dedup", o.Dedup)
	set("prepare", o.Prepare)
	set("commit", o.Commit)
	set("abort", o.Abort)
	set("reply_to", o.ReplyTo)
	set("corr", o.Corr)
	if o.Mandatory {
		set("mandatory", "1")
	}
	if o.Priority != protocol.PriorityNormal {
		set("priority", o.Priority.String())
	}
	if o.Defer > 0 {
		set("defer", strconv.FormatInt((o.Defer-1).Milliseconds()+1, 10))
	}
	if !o.At.IsZero() {
		set("at", o.At.UTC().Format(time.RFC3339Nano))
	}
	if o.Reply != (nsq.MessageID{}) {
		set("reply", string(o.Reply[:]))
	}
	for name, values := range o.Headers {
		q["h."+name] = values
	}
	return q.Encode()
}
