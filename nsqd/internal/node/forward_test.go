package node_test

import (
	"fmt"
	"testing"
)

// chain has t0 forward to t1, and so on up to t32, where a message has no hop
// left. The channel t32/out has the given policy.
func (s *script) chain(last string) {
	for i := range 32 {
		s.setPolicy(fmt.Sprint("t", i), "out", fmt.Sprintf(`{"forward_to":"t%d"}`, i+1))
	}
	s.setPolicy("t32", "out", last)
}

func TestHopLimitMakesADeadLetter(t *testing.T) {
	withNode(t, func(_ *testing.T, s *script) {
		s.chain(`{"forward_to":"end","order":"strict"}`)
		s.run(`pub t0 far; pub t1 near; drain end/x => near; errors => 0
			stat t32/out Depth=0 InFlight=0 Dead=1 DeadTopic=t32.out.dead
			meta t32.out.dead oldest => [] millrace-attempts=1&millrace-cause=too_many_hops&millrace-dead-at=2000-01-01T00%3A00%3A00Z&millrace-origin-channel=out&millrace-origin-topic=t32
			sleep 2s; powercut; drain end/x; redrive t32/out 0 => 1; drain end/x => far`)
	})
}

func TestHopLimitWithAFullDeadTopic(t *testing.T) {
	withNode(t, func(_ *testing.T, s *script) {
		s.chain(`{"forward_to":"end"}`)
		s.run(`fill t32.out.dead 1 1000; policy t32.out.dead {"max_bytes":1000}; pub t0 far; pub t1 near; sleep 1500ms; drain end/x => near; health
			policy t32.out.dead {}; sleep 1s; stat t32/out Depth=0 InFlight=0; drain t32.out.dead/held => m1 far`)
	})
}

func TestHopLimitEndsALoopThroughItsOwnDeadTopic(t *testing.T) {
	withNode(t, func(_ *testing.T, s *script) {
		s.chain(`{"forward_to":"end","dead_topic":"t0"}`)
		s.run("pub t0 far; sleep 10s; stat t32/out Dead=1 Messages=2; drain t0/held => far; health")
		s.run("pub t1 near; sleep 1s; drain end/x => near; stat t32/out Depth=0 Deferred=1")
	})
}

func TestHopLimitEndsRetriesByForwarding(t *testing.T) {
	withNode(t, func(_ *testing.T, s *script) {
		s.run(`policy t/x {"max_attempts":1,"dead_topic":"again"}; policy again/held {"forward_to":"t"}; sub k t/x 1; pub t poison`)
		for range 33 {
			s.run("recv k => poison; req k poison 0")
		}
		s.run("recv k; drain again.held.dead/held => poison; pub t a; recv k => a; req k a 0; recv k => a")
	})
}
