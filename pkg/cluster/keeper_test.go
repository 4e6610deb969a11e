package cluster

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSavingNamesCostsInProportionToTheirNumber(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written atomic.Int64
		var last atomic.Value
		m, err := New(Options{Role: NSQD, Node: testNode("a"), Save: func(state []byte) error {
			written.Add(int64(len(state)))
			last.Store(string(state))
			return nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		if err := m.Start(); err != nil {
			t.Fatal(err)
		}
		for i := range 5000 {
			if err := m.Add(fmt.Sprint("t", i), ""); err != nil {
				t.Fatal(err)
			}
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(2 * tick)
		synctest.Wait()
		state := last.Load().(string)
		if !strings.Contains(state, `"t4999"`) {
			t.Error("the last name is not saved")
		}
		if times := written.Load() / int64(len(state)); times > 5 {
			t.Errorf("%d times the state's size was written", times)
		}
	})
}
