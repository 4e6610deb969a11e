package drain

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
)

func TestUnfinishedCargoesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceiver(nil)
		half := func(id uint64, offset int) ([]byte, error) {
			return r.assemble(part{id, 2, offset, []byte{byte(offset)}})
		}
		for id := range uint64(maxAssemblies + 1) {
			if _, err := half(id, 0); (err != nil) != (id == maxAssemblies) {
				t.Fatalf("cargo %d: %v", id, err)
			}
		}
		whole, err := half(0, 1)
		must(t, err)
		expect(t, "cargo", whole, []byte{0, 1})
		time.Sleep(assemblyTimeout + time.Second)
		if _, err := half(1, 1); err == nil || len(r.pending) > 0 {
			t.Errorf("after the timeout: %v, and %d are pending", err, len(r.pending))
		}
	})
}

func TestBadCargoesAreRefused(t *testing.T) {
	now := time.Now()
	good := encodeCargo(cargo{Shipment: one("t", "c")}, now)
	for name, b := range map[string][]byte{
		"cut short":    good[:len(good)-1],
		"bad topic":    encodeCargo(cargo{Shipment: one("../t", "c")}, now),
		"ephemeral":    encodeCargo(cargo{Shipment: one("t", "c#ephemeral")}, now),
		"bad audience": encodeCargo(cargo{one("t", ""), []string{"a/b"}}, now),
	} {
		if _, err := decodeCargo(b, now); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	if _, err := decodePart(bytes.Repeat([]byte{wireVersion + 1}, 2*partHeaderLen)); err == nil {
		t.Error("a newer version was accepted")
	}
}

// FuzzWire checks that whatever decodes has an encoding that is stable.
func FuzzWire(f *testing.F) {
	now := time.Unix(1e9, 0)
	seed := encodeCargo(cargo{broker.Shipment{Topic: "t", Dead: true, Messages: []broker.Transfer{{
		Body: []byte("m"), Attempts: 2, Due: now.Add(time.Minute), To: []string{"a"}, Headers: map[string][]string{"h": {"v"}},
	}}}, []string{"a", "b"}}, now)
	f.Add(seed)
	f.Add(part{id: 1, total: len(seed), data: seed}.encode())
	f.Fuzz(func(t *testing.T, b []byte) {
		if p, err := decodePart(b); err == nil {
			expect(t, "part", p.encode(), b)
		}
		if c, err := decodeCargo(b, now); err == nil {
			encoded := encodeCargo(c, now)
			again, err := decodeCargo(encoded, now)
			must(t, err)
			expect(t, "cargo", encodeCargo(again, now), encoded)
		}
	})
}
