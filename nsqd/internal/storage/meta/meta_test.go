package meta

import (
	"errors"
	"reflect"
	"testing"
)

var full = Meta{
	Timestamp: 1, Due: 2, Delay: 3, Attempts: 4, Hops: 5, Priority: -1,
	Keys: []string{"eu.paid", ""}, To: []string{"mail"},
	Headers: map[string][]string{"a": {"1", "2"}, "b": {""}},
	Dedup:   "d", Prepare: "p", Commit: "c", Abort: "x",
}

func TestDecode(t *testing.T) {
	for _, tc := range []struct {
		name string
		tags []byte
		want Meta
		err  error
	}{
		{"nothing", nil, Meta{}, nil},
		{"every field", full.Append(nil), full, nil},
		{"an unknown even tag is skipped", []byte{100, 1, 'x', tagKey, 1, 'k'}, Meta{Keys: []string{"k"}}, nil},
		{"an unknown odd tag is refused", []byte{101, 0}, Meta{}, ErrTooNew},
		{"a value past the end", []byte{tagKey, 2, 'k'}, Meta{}, ErrMalformed},
		{"a short number", []byte{tagDue, 1, 0}, Meta{}, ErrMalformed},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := Decode(tc.tags)
			if !errors.Is(err, tc.err) || !reflect.DeepEqual(got, tc.want) {
				t.Errorf("got %+v, %v; want %+v, %v", got, err, tc.want, tc.err)
			}
		})
	}
}

func TestTimestamp(t *testing.T) {
	if got := Timestamp(full.Append(nil), 9); got != 1 {
		t.Errorf("a moved message has time %d, want 1", got)
	}
	if got := Timestamp((&Meta{Due: 5}).Append(nil), 9); got != 9 {
		t.Errorf("a published message has time %d, want 9", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(full.Append(nil))
	f.Add([]byte{100, 1, 'x'})
	f.Fuzz(func(t *testing.T, tags []byte) {
		m, err := Decode(tags)
		if err != nil {
			return
		}
		if again, err := Decode(m.Append(nil)); err != nil || !reflect.DeepEqual(m, again) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
