package body

import (
	"context"
	"strings"
	"testing"
)

func TestCheckFindsEveryAlteredByte(t *testing.T) {
	template := NewTemplate(40)
	b := template.Append(nil, 7)
	if seq, err := template.Check(b); seq != 7 || err != nil {
		t.Fatalf("Check = %d, %v; want 7", seq, err)
	}
	if _, err := template.Check(b[1:]); err == nil {
		t.Error("a short body passed")
	}
	for i := range b {
		b[i] ^= 0x80
		if _, err := template.Check(b); err == nil {
			t.Errorf("a change to byte %d passed", i)
		}
		b[i] ^= 0x80
	}
}

func TestRepeatsDoNotHideALoss(t *testing.T) {
	template := NewTemplate(MinSize)
	ledger := NewLedger(template, 200)
	for _, seqs := range [][]uint64{{0, 1, 1, 130, 0}, {130, 199}} {
		tally := ledger.Tally()
		for _, seq := range seqs {
			if err := tally.Add(template.Append(nil, seq)); err != nil {
				t.Fatal(err)
			}
		}
		tally.Flush()
	}
	if got := ledger.Repeats(); got != 3 {
		t.Errorf("Repeats = %d, want 3", got)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := ledger.Wait(ended, 4); err != nil {
		t.Errorf("Wait(4) = %v", err)
	}
	if err := ledger.Wait(ended, 5); err == nil || !strings.Contains(err.Error(), "4 of 5") {
		t.Errorf("Wait(5) = %v, want a report of 4 of 5", err)
	}
	if err := ledger.Tally().Add(template.Append(nil, 200)); err == nil {
		t.Error("a message that was never published passed")
	}
}
