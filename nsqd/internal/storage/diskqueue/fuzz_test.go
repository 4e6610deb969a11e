package diskqueue

import (
	"bytes"
	"reflect"
	"testing"
)

// FuzzRecords puts arbitrary bytes in the place of part of a segment. The
// scanner must account for every byte, and find the records after them.
func FuzzRecords(f *testing.F) {
	f.Add([]byte("junk"), []byte("tags"), []byte("body"))
	f.Add(bytes.Repeat([]byte{kindMessages}, 100), []byte{}, []byte{})
	f.Add(make([]byte, 600), []byte{}, bytes.Repeat([]byte{kindMessages}, hotBytes+1))
	f.Fuzz(func(t *testing.T, junk, tags, body []byte) {
		e := fragment{Entry: Entry{Count: 1, Tags: tags, Body: body}}
		want := e.encode(make([]byte, e.recordLen()), placement{salt: 7, offset: int64(len(junk)), first: 9})
		file := bytes.Join([][]byte{junk, want, junk}, nil)
		sc := scanner{file: bytes.NewReader(file), salt: 7, limit: int64(len(file))}
		found, covered := false, int64(0)
		for {
			r, g, err := sc.next()
			if err != nil || g.offset != covered {
				t.Fatalf("gap %+v after %d bytes, error %v", g, covered, err)
			}
			if covered += g.length + int64(len(r)); r == nil {
				break
			}
			found = found || bytes.Equal(r, want)
		}
		if !found || covered != sc.limit {
			t.Fatalf("covered %d of %d bytes; found the record: %v", covered, sc.limit, found)
		}
	})
}

// FuzzIndex gives arbitrary summaries a valid checksum. One that is accepted
// must survive encoding.
func FuzzIndex(f *testing.F) {
	h := segmentHeader{first: 5, edition: 77}
	s := summary{size: 20000, end: 90, runs: runs{{5, 9}, {20, 90}}}
	s.addPages(points(nil).append(point{5, 1, segmentHeaderLen, true}).append(point{30, 2, 9000, false}))
	seed := s.append(nil, h.edition)
	f.Add(seed[:len(seed)-4])
	f.Add(seed[:50])
	f.Fuzz(func(t *testing.T, b []byte) {
		s, err := parseSummary(appendChecksum(bytes.Clone(b), 0), h)
		if err != nil {
			return
		}
		if again, err := parseSummary(s.append(nil, h.edition), h); err != nil || !reflect.DeepEqual(again, s) {
			t.Fatalf("%+v became %+v, %v", s, again, err)
		}
	})
}

// FuzzMetadata does the same for a slot of metadata.
func FuzzMetadata(f *testing.F) {
	m := meta{identity: identity{1, 2}, generation: 3, reserved: reserveBlock, durable: 9, clean: true}
	for i := range uint64(maxPromised) {
		m.promised = m.promised.add(run{(2*i + 1) << 58, (2*i + 2) << 58}) // the longest encoding
	}
	f.Add(m.append(nil)[preambleLen:])
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, b []byte) {
		slot := make([]byte, slotLen-4)
		copy(slot, append(appendPreamble(nil, metaMagic), b...))
		m, err := parseSlot(appendChecksum(slot, 0), 0)
		if err != nil {
			return
		}
		if again, err := parseSlot(m.append(nil), 0); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v became %+v, %v", m, again, err)
		}
	})
}

// FuzzOpen overwrites part of any one of a log's files. Open must succeed, and
// serve only what was stored.
func FuzzOpen(f *testing.F) {
	pristine := closedLog(f, indexed).disk
	names := pristine.Files()
	for i := range names {
		f.Add(uint8(i), uint32(13*i), []byte("\x00\x00\x00\x00 overwritten"))
	}
	f.Fuzz(func(t *testing.T, file uint8, offset uint32, junk []byte) {
		r := &rig{t: t, disk: pristine.Kill()}
		r.disk.Edit(names[int(file)%len(names)], func(b []byte) []byte {
			copy(b[offset%uint32(len(b)):], junk)
			return b
		})
		if r.open(); r.readAll().count() < 20 {
			t.Fatalf("damage to one file left only %v", r.held())
		}
	})
}
