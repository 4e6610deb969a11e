package node_test

import (
	"errors"
	"slices"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// The model's steps that consume and administer. One that fails may have taken
// effect: it excuses what it would have dropped, but bars nothing.

func (m *model) topic() *node.Topic {
	t, err := m.Topic("t")
	must(m.t, err)
	return t
}

func (m *model) channelOf(r *reader) *node.Channel {
	c, err := m.topic().Channel(r.name)
	must(m.t, err)
	return c
}

// bar records that r must not be sent id again.
func (m *model) bar(r *reader, id protocol.ID, g grade) {
	if r.finished[id] == nil {
		r.finished[id] = m.fact(new(grade))
	}
	*r.finished[id] = max(*r.finished[id], g)
}

func (m *model) deliver() { m.receive(pick(m, m.readers...), pick(m, 1, 4, 30)) }

// receive checks up to n deliveries, and returns how many there were.
func (m *model) receive(r *reader, n int) (received int) {
	r.client.SetReady(r.client.Counts().InFlight + n)
	synctest.Wait() // the channel may have keys to read
	r.client.receive(func(got *broker.Message) {
		m.note("%s gets %.6s, seq %d, attempt %d", r.name, got.Body, got.Seq, got.Attempts)
		m.check(r, got)
		r.holds = append(r.holds, got.ID)
		received++
	})
	if r.name != atMostOnce {
		return received // its slots stay open, for grants that wait to be collected
	}
	r.client.SetReady(0)
	if m.isCut() || m.shaken() {
		m.drop(r, unsure, func(*message) bool { return true }) // some were finished, but not sent
	}
	return received
}

func (m *model) check(r *reader, got *broker.Message) {
	msg := m.lookup(got.Body, r.name == retrying)
	m.seqs[got.ID] = got.Seq
	m.identify(msg, got.ID)
	if r.name != retrying || !msg.redriven {
		if msg.id != 0 && msg.id != got.ID {
			m.t.Fatalf("%.6s is stored twice", msg.body)
		}
		if msg.id = got.ID; msg.surelyHeld {
			m.t.Fatal("the topic is paused")
		}
	}
	if g := r.finished[got.ID]; g != nil && *g != unsure {
		m.t.Fatalf("%.6s was finished", msg.body)
	}
	if d := r.delays[got.ID]; time.Now().Before(msg.due) || d != nil && d.grade != unsure && time.Now().Before(d.until) {
		m.t.Fatalf("%.6s is early", msg.body)
	}
	if r.paused.is(true) {
		m.t.Fatal("the channel is paused")
	}
	if r.name == atMostOnce {
		r.excused[msg] = true
		m.bar(r, got.ID, synced)
	}
}

// answer finishes or requeues some of what a client was sent. The rest times out.
func (m *model) answer() {
	r := pick(m, m.readers...)
	for n := pick(m, 1, 5, 50); n > 0 && len(r.holds) > 0; n-- {
		pick(m, m.fin, m.fin, m.fin, m.fin, m.fin, m.req)(r)
	}
}

// takeHeld picks a message that r has yet to answer for.
func (m *model) takeHeld(r *reader) protocol.ID {
	id := pick(m, r.holds...)
	r.holds = slices.DeleteFunc(r.holds, func(other protocol.ID) bool { return other == id })
	return id
}

func (m *model) fin(r *reader) {
	id := m.takeHeld(r)
	if r.client.Finish([]protocol.ID{id}, nil) == nil {
		m.note("%s finishes seq %d", r.name, m.seqs[id])
		r.excused[m.byID[id]] = true
		m.bar(r, id, applied)
		delete(r.delays, id)
	}
}

func (m *model) req(r *reader) {
	id, wait := m.takeHeld(r), pick(m, 0, time.Second, 30*time.Second)
	if !r.client.Requeue(id, wait) {
		return
	}
	m.note("%s requeues seq %d for %s", r.name, m.seqs[id], wait)
	if r.name == plain { // elsewhere it may have been the last attempt
		r.delays[id] = &delay{time.Now().Add(wait), applied}
		m.fact(&r.delays[id].grade)
	}
}

// confirm finishes a recent message by id.
func (m *model) confirm() {
	r, msg := pick(m, m.readers...), m.recent()
	_, err := m.channelOf(r).Finish(broker.FinishOptions{IDs: []protocol.ID{msg.id}, Undelivered: true})
	m.note("%s confirms %.6s: %v", r.name, msg.body, err)
	if errors.Is(err, broker.ErrOutOfRange) {
		return
	}
	r.excused[msg] = true
	delete(r.delays, msg.id)
	if m.ok(err) {
		m.bar(r, msg.id, m.promised)
	}
}

func (m *model) recent() *message { return pick(m, m.messages[max(len(m.messages)-30, 0):]...) }

func (m *model) redrive() {
	c := m.channelOf(m.readers[0])
	if dead, err := m.channel(modelDead, broker.HeldChannel); err == nil {
		letters, err := dead.Peek(broker.Ready, 1<<20, nil)
		if !m.ok(err) {
			return
		}
		for _, letter := range letters {
			m.lookup(letter.Body, true).redriven = true
		}
	}
	n, err := c.Redrive(broker.RedriveOptions{Limit: pick(m, 0, 0, 2)})
	m.note("redrive: %d, %v", n, err)
	m.ok(err)
}

func (m *model) pauseTopic()   { m.setTopicPaused(!m.paused.on && m.rand.IntN(2) == 0) }
func (m *model) pauseChannel() { m.setChannelPaused(pick(m, m.readers...), m.rand.IntN(3) == 0) }

func (m *model) setTopicPaused(on bool) {
	err := m.topic().SetPaused(on)
	m.note("topic paused %v: %v", on, err)
	m.paused = maybe{on, !m.ok(err)}
	for _, msg := range m.messages {
		msg.surelyHeld = msg.surelyHeld && on
		msg.maybeHeld = msg.maybeHeld && !m.paused.is(false)
	}
}

func (m *model) setChannelPaused(r *reader, on bool) {
	err := m.channelOf(r).SetPaused(on)
	m.note("%s paused %v: %v", r.name, on, err)
	r.paused = maybe{on, !m.ok(err)}
}

// drop records that r may have dropped the messages that match, and unless g is
// unsure that it has dropped those that were surely its own.
func (m *model) drop(r *reader, g grade, match func(*message) bool) {
	for _, msg := range m.messages {
		if match(msg) {
			r.excused[msg] = true
			delete(r.delays, msg.id)
			if msg.id != 0 && !msg.maybeHeld {
				m.bar(r, msg.id, g)
			}
		} else if r.name == retrying && msg.redriven {
			r.excused[msg] = true // the model does not know where its copy is
		}
	}
}

// outcome grades an operation that is on disk before its answer.
func (m *model) outcome(err error) grade {
	if m.ok(err) {
		return synced
	}
	return unsure
}

func (m *model) emptyTopic() {
	_, err := m.topic().Empty()
	m.note("empty the topic: %v", err)
	for _, r := range m.readers {
		m.drop(r, unsure, func(msg *message) bool { return msg.maybeHeld })
	}
	for _, msg := range m.messages {
		if msg.surelyHeld && m.ok(err) {
			for _, r := range m.readers {
				r.finished[msg.id] = m.fact(new(synced))
			}
		}
	}
}

func (m *model) emptyChannel() {
	r := pick(m, m.readers...)
	_, err := m.channelOf(r).Empty()
	m.note("empty %s: %v", r.name, err)
	m.drop(r, m.outcome(err), func(msg *message) bool { return !msg.surelyHeld })
}

// somewhere returns the position of a recent message, and a test for the
// messages that may lie before it.
func (m *model) somewhere() (policy.Position, func(*message) bool) {
	seq := uint64(1)
	if id := m.recent().id; id != 0 {
		seq = m.seqs[id]
	}
	return policy.Position{Kind: policy.AtSeq, Seq: seq}, func(msg *message) bool {
		return msg.id == 0 || m.seqs[msg.id] < seq
	}
}

func (m *model) seek() {
	r := pick(m, m.readers...)
	to, before := m.somewhere()
	replayed, _, err := m.topic().Read(to, 1<<20, nil)
	if !m.ok(err) {
		return
	}
	_, now, err := m.channelOf(r).Seek(to)
	m.note("seek %s to %s: %s, %v", r.name, to, now, err)
	if errors.Is(err, broker.ErrOutOfRange) {
		return
	}
	for id, g := range r.finished {
		if err != nil || m.seqs[id] >= now.Seq {
			*g = unsure
		}
	}
	if m.drop(r, m.outcome(err), before); err != nil {
		return
	}
	for _, got := range replayed {
		if msg := m.byBody[string(got.Body)]; msg.id == got.ID {
			delete(r.excused, msg)
		}
	}
}

func (m *model) trim() {
	force := m.rand.IntN(3) == 0
	end, before := m.somewhere()
	_, err := m.topic().Trim(end, force)
	m.note("trim before %s, force %v: %v", end, force, err)
	if g := m.outcome(err); force {
		for _, r := range m.readers {
			m.drop(r, g, before)
		}
	}
}

// cancel cancels or erases a recent message, or all with a key.
func (m *model) cancel() {
	o := broker.Cancellation{Key: pick(m, "", "", "j", "k"), ID: m.recent().id, Erase: m.rand.IntN(3) == 0}
	count, _, err := m.Cancel("t", o)
	m.note("cancel %+v: %+v, %v", o, count, err)
	done := m.ok(err) && !m.isCut()
	for _, msg := range m.messages {
		if o.Key != "" && msg.key != o.Key || o.Key == "" && (o.ID == 0 || m.byID[o.ID] != msg) {
			continue
		}
		// A redriven copy is a message of its own, under another id.
		taken := o.Erase && (o.Key != "" || !msg.redriven) || !msg.redriven && !msg.maybeCancelled && !m.readers[1].excused[msg]
		if msg.maybeCancelled = true; !done || !taken || msg.stored == unsure || o.Key == "" && msg.id != o.ID {
			continue
		}
		msg.surelyCancelled = true
		if files := m.traces(msg.body[:6]); o.Erase && len(files) > 0 {
			m.t.Fatalf("%.6s was erased, and is in %v", msg.body, files)
		}
	}
}
