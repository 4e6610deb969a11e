package history

import (
	"testing"
	"time"
)

func TestCheckOneHome(t *testing.T) {
	overtake := func(h *History) { h.Deliveries[4].At = 10 * s }
	pull := func(asked time.Duration) func(*History) {
		return func(h *History) { deliver(h, plain, 50*s).Asked = asked }
	}
	for _, tc := range []struct {
		name  string
		plant func(*History)
		want  Kind
	}{
		{"nothing planted", func(*History) {}, fine},
		{"a retry on another node is stored too", func(h *History) { d := deliver(h, plain, 50*s); d.Node, d.ID = 2, "z" }, StoredTwice},
		{"two nodes give one id to two messages", func(h *History) { h.Deliveries[deferred].Node, h.Deliveries[deferred].ID = 2, "a" }, ReusedID},

		{"a key is overtaken through another node", overtake, OutOfOrder},
		{"a wipe is no excuse", func(h *History) { overtake(h); h.Departures = []Departure{{To: 60 * s}} }, OutOfOrder},
		{"publishes that overlap have no order", func(h *History) { overtake(h); h.Messages[first].Answered = 7*s + 1 }, fine},
		{"different keys pass each other", func(h *History) { overtake(h); h.Messages[second].Key = "other" }, fine},

		{"another node commits nothing", func(h *History) { h.Deliveries = h.Deliveries[:5] }, Lost},
		{"another node's abort is ignored", func(h *History) { h.Messages[second].Outcome = Withheld }, Phantom},

		{"a confirmed finish is undone", pull(4 * s), FinishUndone},
		{"a pull from before it is slow to arrive", pull(2 * s), fine},
		{"it was confirmed on another channel", func(h *History) { pull(4 * s)(h); h.Confirmations[0].Channel = "d" }, fine},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := sound()
			h.Replicated, h.OneHome, h.Heals, h.Messages[second].Node = true, true, nil, 1
			h.Deliveries[4].Order, h.Deliveries[5].Order = ByKey, ByKey
			h.Confirmations = []Confirmation{{Channel: "c", Numbers: []int{plain}, At: 3 * s}}
			tc.plant(h)
			expect(t, h, tc.want)
		})
	}
}
