package history

import (
	"slices"
	"testing"
	"time"
)

const s = time.Second

// The messages of the sound history.
const (
	plain = iota
	deferred
	requeued
	refused
	batchHead // unanswered, and never delivered
	batchTail
	first // on the ordered channel
	second
)

func sound() *History {
	message := func(n int, o Outcome) Message {
		return Message{Topic: "t", Channels: []string{"c"}, Batch: n, Sent: time.Duration(n) * s, Answered: time.Duration(n)*s + s/2, Outcome: o}
	}
	h := &History{
		Messages: []Message{
			message(plain, Acked), message(deferred, Acked), message(requeued, Acked), message(refused, Refused),
			message(batchHead, Unknown), message(batchHead, Unknown), message(first, Acked), message(second, Acked),
		},
		Deferrals: []Deferral{{Topic: "t", Channel: "c", ID: "c", Attempts: 1, Due: 40 * s, Asked: 11 * s, Answered: 12 * s}},
		Heals:     []Heal{{At: 5 * s, Deadline: 65 * s}},
	}
	h.Messages[deferred].Delay = 20 * s
	h.Messages[first].Channels, h.Messages[second].Channels = []string{"ordered"}, []string{"ordered"}
	h.Deliveries = []Delivery{
		finish(plain, 1*s), finish(deferred, 21*s), finish(requeued, 40*s), // these are indexed by number
		finish(requeued, 10*s), finish(first, 8*s), finish(second, 9*s),
	}
	h.Deliveries[requeued].Attempts = 2
	h.Deliveries[3].Finished, h.Deliveries[3].Delay = false, 30*s
	return h
}

func finish(n int, at time.Duration) Delivery {
	d := Delivery{Topic: "t", Channel: "c", ID: string(rune('a' + n)), Attempts: 1, Number: n, At: at, Finished: true}
	if n == first || n == second {
		d.Channel, d.Order = "ordered", Strict
	}
	return d
}

// deliver adds a delivery to h, and returns it for changes.
func deliver(h *History, n int, at time.Duration) *Delivery {
	h.Deliveries = append(h.Deliveries, finish(n, at))
	return &h.Deliveries[len(h.Deliveries)-1]
}

const fine Kind = ""

// expect wants one violation of a kind, or none if that is fine.
func expect(t *testing.T, h *History, want Kind) {
	t.Helper()
	switch got := h.Check(); {
	case want == fine && len(got) > 0:
		t.Errorf("got %v, want no violation", got)
	case want != fine && (len(got) != 1 || got[0].Kind != want):
		t.Errorf("got %v, want one of kind %q", got, want)
	}
}

func TestCheck(t *testing.T) {
	overtake := func(h *History, order Order, key string) {
		h.Deliveries[4].At, h.Messages[second].Key = 10*s, key
		h.Deliveries[4].Order, h.Deliveries[5].Order = order, order
	}
	moveDue := func(h *History) {
		again := h.Deferrals[0]
		again.Due, again.Asked, again.Answered = 55*s, 20*s, 21*s
		h.Deferrals = append(h.Deferrals, again)
	}
	count := func(depth int) func(*History) {
		return func(h *History) { h.Counts = []Count{{Topic: "t", Depth: depth, Asked: 2 * s, Answered: 5 * s}} }
	}
	for _, tc := range []struct {
		name  string
		plant func(*History)
		want  Kind
	}{
		{"nothing planted", func(*History) {}, fine},
		{"a redelivery", func(h *History) { deliver(h, plain, 50*s) }, fine},

		{"an acknowledged message never comes", func(h *History) { h.Deliveries = h.Deliveries[1:] }, Lost},
		{"a requeued message never returns", func(h *History) { h.Deliveries = slices.Delete(h.Deliveries, requeued, requeued+1) }, Lost},
		{"one channel misses it", func(h *History) { h.Messages[plain].Channels = []string{"c", "d"} }, Lost},
		{"one channel misses an unanswered one", func(h *History) {
			h.Messages[plain].Channels, h.Messages[plain].Outcome = []string{"c", "d"}, Unknown
		}, Lost},

		{"a refused message comes", func(h *History) { deliver(h, refused, 50*s) }, Phantom},
		{"an aborted message comes", func(h *History) { h.Messages[plain].Outcome = Withheld }, Phantom},
		{"a message comes before its commit", func(h *History) { deliver(h, deferred, s/2) }, Phantom},
		{"an unpublished message comes", func(h *History) { deliver(h, 20, 50*s) }, Phantom},
		{"an unbound channel gets it", func(h *History) { deliver(h, plain, 50*s).Channel = "d" }, Phantom},
		{"another node has it", func(h *History) { deliver(h, plain, 50*s).Node = 1 }, Phantom},
		{"another node has a copy", func(h *History) { deliver(h, plain, 50*s).Node, h.Replicated = 1, true }, fine},
		{"another node has it after a drain", func(h *History) {
			deliver(h, plain, 50*s).Node, h.Departures = 1, []Departure{{From: 45 * s, To: 55 * s}}
		}, fine},
		{"another node commits it after a drain", func(h *History) {
			deliver(h, deferred, 50*s).Node, h.Departures = 1, []Departure{{To: s / 2}}
		}, fine},
		{"another node has it before a drain", func(h *History) {
			deliver(h, plain, 50*s).Node, h.Departures = 1, []Departure{{From: 51 * s, To: 55 * s}}
		}, Phantom},

		{"a body is damaged", func(h *History) { deliver(h, plain, 50*s).Garbled = true }, Garbled},
		{"two messages share an id", func(h *History) { h.Deliveries[deferred].ID = "a" }, ReusedID},
		{"one message has two ids", func(h *History) { deliver(h, plain, 50*s).ID = "z" }, StoredTwice},
		{"a dead letter has a new id", func(h *History) { d := deliver(h, plain, 50*s); d.ID, d.Moved = "z", true }, fine},

		{"half a batch comes", func(h *History) { deliver(h, batchHead, 50*s) }, TornBatch},
		{"an unanswered batch comes whole", func(h *History) { deliver(h, batchHead, 50*s); deliver(h, batchTail, 50*s) }, fine},

		{"a deferred publish comes early", func(h *History) { h.Deliveries[deferred].At = 20 * s }, Early},
		{"a requeue ends early", func(h *History) { h.Deliveries[requeued].At = 39 * s }, Early},
		{"a later crash forgets a requeue", func(h *History) {
			h.Lapses = []Lapse{{From: 20 * s, To: 21 * s}}
			h.Deliveries[requeued].At, h.Deliveries[requeued].Attempts = 22*s, 1
		}, Early},
		{"a crash on its heels forgets a requeue", func(h *History) {
			h.Lapses, h.Deliveries[requeued].At = []Lapse{{From: 11 * s, To: 12 * s}}, 13*s
		}, fine},
		{"another node's crash is no excuse", func(h *History) {
			h.Lapses, h.Deliveries[requeued].At = []Lapse{{Node: 1, From: 11 * s, To: 12 * s}}, 13*s
		}, Early},
		{"the next leader forgets a requeue", func(h *History) {
			h.Replicated, h.Deliveries[requeued].Node, h.Deliveries[requeued].At = true, 1, 39*s
		}, Early},
		{"a requeue that never took effect", func(h *History) { h.Deferrals, h.Deliveries[requeued].At = nil, 13*s }, fine},
		{"a restart puts a due time off", moveDue, DueMoved},

		{"strict order is broken", func(h *History) { overtake(h, Strict, "other") }, OutOfOrder},
		{"a key's order is broken", func(h *History) { overtake(h, ByKey, "") }, OutOfOrder},
		{"order ends with a node's disk", func(h *History) {
			overtake(h, Strict, "")
			h.Departures = []Departure{{From: 6*s + s/2, To: 6*s + s/2}}
		}, fine},
		{"different keys pass each other", func(h *History) { overtake(h, ByKey, "other") }, fine},

		{"the depth lacks an acknowledged message", count(1), FalseDepth},
		{"the depth lacks one that was under way", count(2), fine},
		{"the depth has it", count(3), fine},
		{"the depth has one that was never stored", count(4), FalseDepth},

		{"only old messages come after a heal", func(h *History) { h.Heals[0].At = 8 * s }, Stalled},
		{"new messages come too late", func(h *History) { h.Heals[0].Deadline = 7 * s }, Stalled},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := sound()
			tc.plant(h)
			expect(t, h, tc.want)
		})
	}
}

func TestRecorderAnswersOneBatch(t *testing.T) {
	r := NewRecorder()
	m := Message{Topic: "t", Channels: []string{"c"}, Outcome: Unknown}
	batch := r.Publish(m, 2)
	r.Publish(m, 1)
	r.Answer(batch, Acked)
	r.Deliver(finish(batch, 0))

	got := r.History().Check()
	if len(got) != 1 || got[0].Kind != Lost {
		t.Errorf("got %v, want the batch's second message lost", got)
	}
}

func TestRecorderKnowsWhatHasArrived(t *testing.T) {
	r := NewRecorder()
	came, missing := r.Publish(Message{Topic: "t"}, 1), r.Publish(Message{Topic: "u"}, 1)
	r.Deliver(finish(came, 0))

	if !r.Arrived(came) || r.Arrived(missing) {
		t.Errorf("Arrived = %t and %t, want only the first", r.Arrived(came), r.Arrived(missing))
	}
	if !r.Resumed(0, "t", 0) {
		t.Error("the topic that delivered has not resumed")
	}
	if r.Resumed(0, "u", 0) || r.Resumed(1, "t", 0) || r.Resumed(0, "t", r.Now()+s) {
		t.Error("a delivery counts for another topic, another node or a later time")
	}
}
