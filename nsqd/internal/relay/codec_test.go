package relay

import (
	"reflect"
	"regexp"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

func fullBatch() *Batch {
	return &Batch{Target: Target{"orders", 7}, Atomic: true, Publishes: []broker.Publish{{Count: 1, Body: []byte("x"), Options: &broker.PublishOptions{
		Keys: []string{"k"}, To: []string{"c"}, ToPattern: regexp.MustCompile("c.*"), Mandatory: true, Defer: time.Second, Priority: protocol.PriorityLow,
		Headers: map[string][]string{"h": {"\xff"}}, At: time.Unix(7, 1).UTC(), Dedup: "d", Prepare: "p", Commit: "c", Abort: "a", ReplyTo: "r", Corr: "o", Reply: new(protocol.ID(3)),
	}}}}
}

func TestEveryOptionIsEncoded(t *testing.T) {
	want := fullBatch()
	for field, value := range reflect.ValueOf(*want.Publishes[0].Options).Fields() {
		if value.IsZero() {
			t.Errorf("the test lacks the option %s", field.Name)
		}
	}
	d := decoder{rest: encoder{}.batch(want)}
	if got := d.batch(); d.bad || len(d.rest) > 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte(encoder{}.batch(fullBatch())))
	f.Fuzz(func(t *testing.T, frame []byte) {
		d := decoder{rest: frame}
		if b := d.batch(); !d.bad {
			again := decoder{rest: encoder{}.batch(b)}
			if got := again.batch(); again.bad || len(got.Publishes) != len(b.Publishes) {
				t.Errorf("%+v became %+v", b, got)
			}
		}
	})
}
