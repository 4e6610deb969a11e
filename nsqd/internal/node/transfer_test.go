package node_test

import (
	"errors"
	"reflect"
	"syscall"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

func exported(n *machine) (shipments []broker.Shipment) {
	must(n.t, n.Export(func(s broker.Shipment) error {
		shipments = append(shipments, s)
		return nil
	}))
	return shipments
}

func TestAcceptKeepsTimestamp(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		want := []broker.Shipment{{Topic: "t", Channel: "x", Messages: []broker.Transfer{{Body: []byte("a"), Timestamp: 42, Attempts: 3, Priority: protocol.PriorityLow}}}}
		must(t, s.Accept(want[0]))
		if got := exported(s.machine); !reflect.DeepEqual(got, want) {
			t.Errorf("exported %+v", got)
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
