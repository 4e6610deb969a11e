package node_test

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// The model's steps that publish.

func (m *model) newMessage() *message {
	msg := &message{body: fmt.Sprintf("m%-5d%s", len(m.messages), strings.Repeat(".", pick(m, 0, 20, 300)))}
	msg.maybeHeld = !m.paused.is(false)
	m.fact(&msg.stored)
	m.messages, m.byBody[msg.body] = append(m.messages, msg), msg
	return msg
}

// identify checks that no id ever stands for two messages.
func (m *model) identify(msg *message, id protocol.ID) {
	if old := m.byID[id]; old != nil && old != msg {
		m.t.Fatalf("id %s was that of %.6s, and is that of %.6s", id, old.body, msg.body)
	}
	m.byID[id] = msg
	if m.seqs[id] == 0 {
		_, at, _ := m.topic().Read(policy.Position{Kind: policy.AtID, ID: id}, 0, nil) // a read of nothing touches no file
		m.seqs[id] = at.Seq
	}
}

// acknowledge records a message that has just been appended.
func (m *model) acknowledge(msg *message, id protocol.ID) {
	m.identify(msg, id)
	msg.id, msg.stored, msg.surelyHeld = id, m.promised, m.paused.is(true)
	for _, r := range m.readers {
		delete(r.excused, msg)
	}
}

// refusal reports whether err says that nothing was stored. After the power
// has gone it says nothing, as no client would have heard it.
func (m *model) refusal(err error) bool {
	return err != nil && !errors.Is(err, broker.ErrUnknownOutcome) && !m.isCut()
}

func (m *model) publishSome() {
	o := pick(m, nil, nil, nil, &broker.PublishOptions{Keys: []string{pick(m, "j", "k")}},
		&broker.PublishOptions{Defer: pick(m, time.Second, 40*time.Second)})
	var (
		group  []*message
		bodies []string
	)
	for range pick(m, 1, 1, 3, 12) {
		msg := m.newMessage()
		if o != nil {
			msg.due, msg.key = time.Now().Add(o.Defer), strings.Join(o.Keys, "")
		}
		group, bodies = append(group, msg), append(bodies, msg.body)
	}
	p := m.publish("t", o, bodies...)
	m.note("publish %d from %.6s: id %s, %v", len(group), bodies[0], p.ID, p.Err)
	for i, msg := range group {
		if msg.refused = m.refusal(p.Err); m.ok(p.Err) {
			m.acknowledge(msg, p.ID+protocol.ID(i))
		}
	}
}

// publishOnce publishes a new body under a new dedup id or an old one.
func (m *model) publishOnce() {
	i := m.rand.IntN(len(m.dedups) + 1)
	if i == len(m.dedups) || m.rand.IntN(3) == 0 {
		i, m.dedups = len(m.dedups), append(m.dedups, nil)
	}
	msg, earlier := m.newMessage(), m.dedups[i]
	p := m.publish("t", &broker.PublishOptions{Dedup: fmt.Sprint(i)}, msg.body)
	m.note("dedup %d, %.6s: id %s, duplicate %v, %v", i, msg.body, p.ID, p.Duplicate, p.Err)
	switch {
	case !m.ok(p.Err):
		if msg.refused = m.refusal(p.Err); !msg.refused {
			m.dedups[i] = append(earlier, msg)
		}
	case p.Duplicate:
		msg.refused = true
		if len(earlier) == 0 {
			m.t.Fatalf("%.6s is the duplicate of nothing", msg.body)
		} else if len(earlier) == 1 {
			m.repeated(earlier[0], p.ID)
		}
	default:
		for _, old := range earlier {
			if old.refused, old.lost = true, true; old.stored != unsure {
				m.t.Fatalf("%.6s is stored beside %.6s", msg.body, old.body)
			}
		}
		m.dedups[i] = []*message{msg}
		m.acknowledge(msg, p.ID)
	}
}

// repeated records an answer which says that msg had been stored before.
func (m *model) repeated(msg *message, id protocol.ID) {
	if msg.id != 0 && msg.id != id {
		m.t.Fatalf("%.6s had id %s, and has %s", msg.body, msg.id, id)
	}
	m.identify(msg, id)
	msg.id, msg.stored = id, max(msg.stored, m.promised)
}

type transaction struct {
	token             string
	msg               *message
	prepared, aborted grade
	abortTried        bool
}

func (m *model) transact() {
	if len(m.txs) == 0 || m.rand.IntN(3) == 0 {
		tx := &transaction{token: fmt.Sprint(len(m.txs)), msg: m.newMessage()}
		tx.msg.refused = true
		m.fact(&tx.prepared)
		m.fact(&tx.aborted)
		m.txs = append(m.txs, tx)
		m.prepare(tx)
		return
	}
	pick(m, m.commit, m.commit, m.commit, m.abort, m.prepare)(pick(m, m.txs[max(len(m.txs)-4, 0):]...))
}

func (m *model) prepare(tx *transaction) {
	p := m.publish("t", &broker.PublishOptions{Prepare: tx.token}, tx.msg.body)
	m.note("prepare %.6s: duplicate %v, %v", tx.msg.body, p.Duplicate, p.Err)
	if !m.ok(p.Err) {
		return
	}
	if !p.Duplicate && (tx.prepared != unsure || tx.aborted != unsure || tx.msg.stored != unsure) {
		m.t.Fatalf("the token of %.6s was forgotten", tx.msg.body)
	}
	tx.prepared = max(tx.prepared, m.promised)
}

func (m *model) commit(tx *transaction) {
	msg := tx.msg
	msg.surelyCancelled = msg.surelyCancelled && msg.stored != unsure // else this may store it anew
	p := m.publish("t", &broker.PublishOptions{Commit: tx.token}, "-")
	m.note("commit %.6s: id %s, duplicate %v, %v", msg.body, p.ID, p.Duplicate, p.Err)
	switch {
	case errors.Is(p.Err, broker.ErrNoTransaction):
		if msg.stored != unsure || tx.prepared != unsure && !tx.abortTried {
			m.t.Fatalf("the transaction of %.6s is lost", msg.body)
		}
	case !m.ok(p.Err):
		if !m.refusal(p.Err) && msg.stored == unsure && tx.aborted == unsure {
			msg.id, msg.refused, msg.maybeHeld, msg.surelyHeld = 0, false, msg.maybeHeld || !m.paused.is(false), false
		}
	case tx.aborted != unsure:
		m.t.Fatalf("%.6s was aborted, and is committed", msg.body)
	case p.Duplicate:
		m.repeated(msg, p.ID)
	case msg.stored != unsure:
		m.t.Fatalf("%.6s is committed twice", msg.body)
	default:
		msg.refused, msg.maybeHeld = false, !m.paused.is(false)
		m.acknowledge(msg, p.ID)
	}
}

func (m *model) abort(tx *transaction) {
	p := m.publish("t", &broker.PublishOptions{Abort: tx.token}, "-")
	m.note("abort %.6s: %v", tx.msg.body, p.Err)
	if errors.Is(p.Err, broker.ErrNoTransaction) {
		return
	}
	if tx.abortTried = true; m.ok(p.Err) {
		if tx.msg.stored != unsure {
			m.t.Fatalf("%.6s was committed, and is aborted", tx.msg.body)
		}
		tx.aborted = max(tx.aborted, m.promised)
		tx.msg.refused, tx.msg.lost = true, tx.msg.lost || !tx.msg.refused
	}
}
