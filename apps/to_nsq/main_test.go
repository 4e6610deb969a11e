package main

import (
	"bytes"
	"testing"
	"testing/iotest"
)

func FuzzScannerLosesNothing(f *testing.F) {
	f.Add([]byte("a\n\nb\r\nunended"), byte('\n'))
	f.Add([]byte("a\x00"), byte(0))
	f.Fuzz(func(t *testing.T, input []byte, delimiter byte) {
		var records [][]byte
		for s := newScanner(iotest.OneByteReader(bytes.NewReader(input)), delimiter); s.Scan(); {
			records = append(records, bytes.Clone(s.Bytes()))
		}
		end := []byte{delimiter}
		if !bytes.Equal(bytes.Join(records, end), bytes.TrimSuffix(input, end)) {
			t.Errorf("%q was split into %q", input, records)
		}
	})
}
