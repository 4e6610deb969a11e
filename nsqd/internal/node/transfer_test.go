package node_test

import (
	"errors"
	"reflect"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

func exported(n *machine) (shipments []broker.Shipment) {
	must(n.t, n.Export(func(s broker.Shipment) error {
		shipments = append(shipments, s)
		return nil
	}))
	return shipments
}

func TestHandover(t *testing.T) {
	withNode(t, func(t *testing.T, from *script) {
		from.run(`policy t/y {"max_attempts":1}; sub j t/x 3; sub k t/y 1; create t/z#ephemeral
			pub t?key=k&h.h=v a; pub t b; pub t?defer=60000 c; recv j => a b; recv k => a
			rdy j 0; rdy k 0; req j a 0; req j b 30s; req k a 0; pause t; pub t?to=y d; pub lone e; pub e#ephemeral f; sleep 1s`)
		before := exported(from.machine)

		moved, err := from.Handover(t.Context(), func(broker.Shipment) error { return syscall.EPIPE })
		if moved != 0 || !errors.Is(err, syscall.EPIPE) || !reflect.DeepEqual(exported(from.machine), before) {
			t.Fatalf("a refused handover moved %d: %v", moved, err)
		}

		to := newScript(t)
		to.run("create t/other")
		moved, err = from.Handover(t.Context(), to.Accept)
		if moved != 8 || err != nil {
			t.Fatalf("moved %d: %v", moved, err)
		}
		from.run("powercut; stat t Depth=0")
		if left := exported(from.machine); left != nil {
			t.Errorf("left behind: %+v", left)
		}
		to.run(`powercut; stat t.y.dead Dead=true; meta t oldest => [k] h=v; stat t/x OldestAge=0s; stat e#ephemeral => absent
			drain lone/x => e; drain t.y.dead/held => a; drain t/other; drain t/y => b d; drain t/x => a:2
			sleep 28s; drain t/x; sleep 1s; drain t/x => b:2; sleep 29s; drain t/x; sleep 1s; drain t/x => c; drain t/y => c`)
	})
}

func TestHandoverLeavesWhatIsInFlight(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("sub k t/x 1; pub t a b; recv k => a")
		if all := exported(s.machine); len(all) != 1 || len(all[0].Messages) != 2 {
			t.Errorf("exported %+v", all)
		}
		moved, err := s.Handover(t.Context(), func(broker.Shipment) error {
			s.run("rdy k 2; recv k") // b is on its way
			return nil
		})
		if moved != 1 || err != nil {
			t.Errorf("moved %d: %v", moved, err)
		}
		s.run("recv k; stat t/x Depth=0 InFlight=1")
	})
}

func TestHandoverDropsNothingToMakeRoom(t *testing.T) {
	withNode(t, func(t *testing.T, from *script) {
		for _, limit := range []string{`t {"max_bytes":3000,"on_full":"drop_oldest"}`, `t/* {"max_depth":2}`} {
			from.run("create t/x; pub t a; fill t 1 1000")
			to := newScript(t)
			to.run("policy " + limit + "; create t/x; fill t 2 1000")
			if moved, err := from.Handover(t.Context(), to.Accept); moved != 0 || !errors.Is(err, broker.ErrTopicFull) {
				t.Errorf("under %s, moved %d: %v", limit, moved, err)
			}
			to.run("drain t/x => m1 m2")
			from.run("drain t/x => a m1")
		}
	})
}

func TestAcceptKeepsTimestamp(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		want := []broker.Shipment{{Topic: "t", Channel: "x", Messages: []broker.Transfer{{Body: []byte("a"), Timestamp: 42, Attempts: 3}}}}
		must(t, s.Accept(want[0]))
		if got := exported(s.machine); !reflect.DeepEqual(got, want) {
			t.Errorf("exported %+v", got)
		}
		s.run("draining on")
		if err := s.Accept(want[0]); !errors.Is(err, broker.ErrDraining) {
			t.Errorf("while draining: %v", err)
		}
	})
}

func TestChannelThatIsBehindDoesNotLookEmpty(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("pub t?key=k a; restart; fail EMFILE read *.seg; create t/x; stat t/x Depth=1")
		if err := s.Export(func(broker.Shipment) error { return nil }); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("Export: %v", err)
		}
		s.run("mend; sleep 1s; drain t/x => a")
	})
}
