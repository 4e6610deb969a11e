package raw

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/millrace/millrace/bench/internal/body"
)

func frame(kind int, data string) string {
	return string(appendSize(appendSize(nil, 4+len(data)), kind)) + data
}

// scripted returns a connection that reads r and writes to w.
func scripted(r io.Reader, w io.Writer) *Conn {
	return &Conn{in: make([]byte, 16), stream: struct {
		io.Reader
		io.Writer
	}{r, w}}
}

func TestConsumeFinishesWhatArrivesInPieces(t *testing.T) {
	template := body.NewTemplate(30)
	ledger := body.NewLedger(template, 2)
	message := func(id string, seq uint64) string {
		return frame(frameMessage, "timestamp."+id+string(template.Append(nil, seq)))
	}
	in := message("000000000000000a", 0) + frame(frameResponse, heartbeat) + message("000000000000000b", 1)
	var sent bytes.Buffer
	err := scripted(iotest.OneByteReader(strings.NewReader(in)), &sent).Consume(ledger.Tally())
	if want := "FIN 000000000000000a\nNOP\nFIN 000000000000000b\n"; !errors.Is(err, io.EOF) || sent.String() != want {
		t.Fatalf("sent %q and ended with %v; want %q and EOF", &sent, err, want)
	}
	if err := ledger.Wait(t.Context(), 2); err != nil {
		t.Error(err)
	}
}

func TestPublishRenumbersInPlace(t *testing.T) {
	template := body.NewTemplate(16)
	sized := func(seq uint64) string { return string(template.Append(appendSize(nil, 16), seq)) }
	ok := frame(frameResponse, "OK")
	var sent bytes.Buffer
	p := NewPublisher(scripted(strings.NewReader(ok+ok+frame(frameError, "E_PUB_FAILED")), &sent), template)
	if err := errors.Join(p.Publish("long", 0, 2), p.Publish("t", 2, 2)); err != nil {
		t.Fatal(err)
	}
	if err := p.Publish("t", 4, 1); err == nil || !strings.Contains(err.Error(), "E_PUB_FAILED") {
		t.Errorf("a refused publish returned %v", err)
	}
	const sizes = "\x00\x00\x00\x2c\x00\x00\x00\x02"
	want := "MPUB long\n" + sizes + sized(0) + sized(1) + "MPUB t\n" + sizes + sized(2) + sized(3) + "PUB t\n" + sized(4)
	if sent.String() != want {
		t.Errorf("sent %q, want %q", &sent, want)
	}
}

func FuzzConsume(f *testing.F) {
	f.Add(frame(frameMessage, "short"))
	f.Add(frame(frameResponse, heartbeat) + "\x00\x00\x00\x01")
	f.Add("\xff\xff\xff\xff")
	f.Fuzz(func(t *testing.T, in string) {
		tally := body.NewLedger(body.NewTemplate(16), 1).Tally()
		if scripted(strings.NewReader(in), io.Discard).Consume(tally) == nil {
			t.Error("Consume returned no error at the end of its input")
		}
	})
}
