package queue

import (
	"math/rand/v2"
	"testing"
)

func TestOldestPassesOverDelays(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		q, h := New(1), new(Holder)
		q.SetRules(Rules{MaxAttempts: 4})
		for now := int64(1); now < 400; now++ {
			seq := r.Uint64N(q.Cursor())
			switch r.IntN(6) {
			case 0:
				q.Add(q.Cursor(), q.Cursor()+1)
			case 1:
				q.AddWith(q.Cursor(), q.Cursor()+1, Tags{Due: now + 1 + r.Int64N(200)})
			case 2:
				q.Take(h, 2, now, 50, nil)
			case 3:
				q.Requeue(h, seq, now, r.Int64N(30))
			case 4:
				q.Drop(seq, seq+3)
			}
			q.Expire(now)

			var want Item
			for seq := range members(q.Unfinished(0, q.Cursor())) {
				if it, _ := q.Lookup(seq); it.State != Deferred || it.Attempts > 0 {
					want = it
					break
				}
			}
			if got, sent, ok := q.Oldest(); got != want || ok != (want.Seq != 0) || (sent != 0) != (want.State == InFlight) {
				t.Fatalf("seed %d, time %d: Oldest = %+v, %d, %v; want %+v", seed, now, got, sent, ok, want)
			}
		}
	}
}
