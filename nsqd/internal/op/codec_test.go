package op

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
	"github.com/millrace/millrace/nsqd/internal/storage/seqset"
)

var sample = &Append{Log: 1 << 62, Seal: true, Release: true, Batch: diskqueue.Batch{
	First: 1 << 32, IDBase: 7, Entries: []diskqueue.Entry{
		{Time: 5, Tags: []byte("tags"), Count: 1, Body: []byte("body"), Joined: true},
		{Time: 6, Tags: []byte("more"), Count: 2, Bodies: []byte("\x00\x00\x00\x01a\x00\x00\x00\x01b")},
	},
}}

func TestDecodeUndoesEncode(t *testing.T) {
	encoded := Encode(nil, "topic", sample)
	topic, o, rest, err := Decode(append(encoded, "rest"...))
	if topic != "topic" || !reflect.DeepEqual(o, sample) || string(rest) != "rest" || err != nil {
		t.Errorf("got %q, %+v, %q, %v", topic, o, rest, err)
	}
	for n := range encoded {
		if _, _, _, err := Decode(encoded[:n]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes: %v", n, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(nil, "topic", sample))
	seqs := new(seqset.Set)
	seqs.Add(3, 9)
	for _, o := range []Op{
		new(Append), CreateTopic{Log: 7}, DeleteTopic{}, Prepare{Token: "t", Entry: sample.Entries[1]}, Abort{Token: "t", Time: 5},
		Release{Mark: 3}, Void{First: 1, End: 3}, SetFlags{Flags{Paused: true, Expected: []string{"c"}}},
		Snapshot{Channel: "c", Frames: slices.Values([][]byte{[]byte("head"), []byte("frame")})},
		Progress{Channel: "c", Offset: 9, Frame: []byte("frame")}, DeleteChannel{Channel: "c"}, Seal{}, Free{Seqs: seqs}, Free{Seqs: seqs, KeepCancels: true},
		Expire{IDs: 5, Staged: 6, Ended: 7}, Compact{}, Compact{All: true}, Purge{}, Barrier{}, Unseal{}, Cancel{Log: 7, Seqs: seqs, Erase: true},
		Restore{Log: 7, Batch: sample.Batch}, RestoreMarks{Frame: []byte("frame")},
	} {
		f.Add(Encode(nil, "topic", o))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		topic, o, rest, err := Decode(src)
		if err != nil {
			return
		}
		if len(rest) >= len(src) || !bytes.HasSuffix(src, rest) {
			t.Fatalf("%q is left of %q", rest, src)
		}
		encoded := Encode(nil, topic, o)
		if topic, o, rest, err = Decode(encoded); err != nil || len(rest) > 0 || !bytes.Equal(Encode(nil, topic, o), encoded) {
			t.Fatalf("%q decodes to %q, %+v, %q, %v", encoded, topic, o, rest, err)
		}
	})
}
