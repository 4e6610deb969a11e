package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/nsqio/go-nsq"
)

func TestValidName(t *testing.T) {
	for name, want := range map[string]bool{
		"a": true, "A-z_0.9": true, ".": true, "..": true, "a#ephemeral": true,
		strings.Repeat("a", 64): true, strings.Repeat("a", 54) + "#ephemeral": true,
		"": false, "#ephemeral": false, "a b": false, "a/b": false, "a\n": false, "é": false, "a*": false,
		"a#ephemeral#ephemeral": false, "a#Ephemeral": false,
		strings.Repeat("a", 65): false, strings.Repeat("a", 55) + "#ephemeral": false,
	} {
		if got := ValidName(name); got != want {
			t.Errorf("ValidName(%q) = %v", name, got)
		}
	}
}

func TestIDRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	ids := []ID{0, 9, 10, 0x0123456789abcdef, math.MaxUint64}
	for range 1000 {
		ids = append(ids, ID(random.Uint64()))
	}
	for _, id := range ids {
		text := fmt.Sprintf("%016x", uint64(id))
		if back, ok := ParseID([]byte(text)); id.String() != text || !ok || back != id {
			t.Fatalf("%s is written as %s and read as %s, %v", text, id, back, ok)
		}
	}
}

func TestParseIDTakesOnlyLowercaseHex(t *testing.T) {
	for place := range IDLength {
		for c := range 256 {
			text := []byte("0f9a0f9a0f9a0f9a")
			text[place] = byte(c)
			if _, ok := ParseID(text); ok != strings.ContainsRune("0123456789abcdef", rune(c)) {
				t.Fatalf("ParseID(%q): ok is %v", text, ok)
			}
		}
	}
}

func TestDeliveryPathDoesNotAllocate(t *testing.T) {
	buf := make([]byte, 0, 64)
	allocs := testing.AllocsPerRun(10, func() {
		frame := AppendMessageHeader(buf, 1, 2, 3, 4)
		if id, _ := ParseID(frame[len(frame)-IDLength:]); id != 3 {
			t.Errorf("id = %d", id)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestGoNSQReadsOurFrames(t *testing.T) {
	wire := AppendFrame(nil, FrameError, "E_INVALID no")
	wire = append(AppendMessageHeader(wire, 1234, 7, 0xabc, 4), "body"...)
	r := bytes.NewReader(wire)

	if kind, data, err := nsq.ReadUnpackedResponse(r); err != nil || kind != nsq.FrameTypeError || string(data) != "E_INVALID no" {
		t.Fatalf("first frame: %d %q %v", kind, data, err)
	}
	kind, data, err := nsq.ReadUnpackedResponse(r)
	if err != nil || kind != nsq.FrameTypeMessage || r.Len() != 0 {
		t.Fatalf("second frame: %d, %v, %d bytes left", kind, err, r.Len())
	}
	m, err := nsq.DecodeMessage(data)
	if err != nil || m.Timestamp != 1234 || m.Attempts != 7 || string(m.ID[:]) != "0000000000000abc" || string(m.Body) != "body" {
		t.Errorf("message: %+v, %v", m, err)
	}
}

func TestReadSized(t *testing.T) {
	for _, tc := range []struct {
		name, wire, want string
		err              error
	}{
		{"at the limit", string(AppendSized(nil, "abc")) + "rest", "abc", nil},
		{"empty", "\x00\x00\x00\x00", "", nil},
		{"over the limit", "\x00\x00\x00\x04abcd", "", errSize},
		{"negative", "\xff\xff\xff\xff", "", errSize},
		{"cut short", "\x00\x00\x00\x03a", "", io.ErrUnexpectedEOF},
		{"nothing", "", "", io.EOF},
	} {
		if got, err := ReadSized(strings.NewReader(tc.wire), 3); string(got) != tc.want || !errors.Is(err, tc.err) {
			t.Errorf("%s: got %q, %v", tc.name, got, err)
		}
	}
}

func TestMetadataLayout(t *testing.T) {
	m := Metadata{Seq: 7, Keys: []string{"b", "a&c"}, Headers: map[string][]string{"z": {"1", ""}, "a b": {"="}}, Priority: PriorityHigh}
	const query = "seq=7&key=b&key=a%26c&priority=high&h.a+b=%3D&h.z=1&h.z="
	wire := AppendMetadata([]byte("before"), m)[len("before"):]
	if want := "\xffMR\x01" + string(AppendSized(nil, query)); string(wire) != want {
		t.Fatalf("got %q, want %q", wire, want)
	}
	got, body, err := ParseMetadata(append(wire, "body"...))
	if err != nil || string(body) != "body" || !reflect.DeepEqual(got, m) {
		t.Errorf("got %+v, %q, %v", got, body, err)
	}
}

func TestParseMetadataRefuses(t *testing.T) {
	for wire, want := range map[string]string{
		"a bare body":                        "no metadata",
		"\xffMR\x01\x00":                     "cut short",
		"\xffMR\x02\x00\x00\x00\x00":         "version 2",
		"\xffMR\x01\xff\xff\xff\xffseq=1":    "claims",
		"\xffMR\x01\x00\x00\x00\x05seq=x":    "seq",
		"\xffMR\x01\x00\x00\x00\x07seq=1&%z": "escape",
	} {
		if _, _, err := ParseMetadata([]byte(wire)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", wire, err, want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	f.Add([]byte("0123456789abcdef"))
	f.Add([]byte("orders#ephemeral"))
	f.Add(AppendSized(nil, "OK"))
	f.Add(AppendMetadata(nil, Metadata{Seq: 1, Keys: []string{"k"}, Headers: map[string][]string{"h": {"v"}}}))
	name := regexp.MustCompile(`^[-.\w]+(#ephemeral)?$`)
	f.Fuzz(func(t *testing.T, data []byte) {
		if ValidName(string(data)) != (name.Match(data) && len(data) <= MaxNameLength) {
			t.Errorf("ValidName is wrong about %q", data)
		}
		if id, ok := ParseID(data); ok && id.String() != string(data) {
			t.Errorf("%q read as %s", data, id)
		}
		if got, err := ReadSized(bytes.NewReader(data), 64); err == nil && !bytes.HasPrefix(data, AppendSized(nil, got)) {
			t.Errorf("%q read as %q", data, got)
		}
		if m, _, err := ParseMetadata(data); err == nil {
			if again, _, err := ParseMetadata(AppendMetadata(nil, m)); err != nil || !reflect.DeepEqual(again, m) {
				t.Errorf("%+v came back as %+v, %v", m, again, err)
			}
		}
	})
}
