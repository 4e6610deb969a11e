package node_test

import "testing"

func TestRestoredBackupReusesNoID(t *testing.T) {
	withNode(t, func(t *testing.T, s *script) {
		s.run("create t/x; pub t a")
		must(t, s.Close())
		original, backup := s.fs.Crash(0), s.fs.Crash(0)

		s.fs = original
		must(t, s.start())
		lost := s.publish("t", nil, "b")
		s.die(backup)
		must(t, s.start())
		restored := s.publish("t", nil, "c")
		if lost.Err != nil || restored.Err != nil || restored.ID == lost.ID {
			t.Errorf("the original gave %s, %v; its backup gave %s, %v", lost.ID, lost.Err, restored.ID, restored.Err)
		}
		s.run("drain t/x => a c")
	})
}
