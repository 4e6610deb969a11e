package tcp

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/protocol"
)

type countedReader struct {
	io.Reader
	reads int
}

func (r *countedReader) Read(p []byte) (int, error) {
	r.reads++
	return r.Reader.Read(p)
}

func TestLargeBatchTakesFewReadsWhateverItClaims(t *testing.T) {
	t.Parallel()
	const count = 40000
	body := size(count) + strings.Join(slices.Repeat([]string{sized(strings.Repeat("x", 100))}, count), "")
	for _, claim := range []int{1, count * 100, len(body) - sizeLength, len(body), DefaultConfig().MaxBodySize} {
		n := newNode(t, nil)
		input := &countedReader{Reader: strings.NewReader(protocol.MagicV2 + "MPUB t\n" + size(claim) + body + pub("t", "next"))}
		n.play(input)
		if got := n.stored(); got != count+1 || input.reads > 30 {
			t.Errorf("size %d: stored %d messages in %d reads, want %d in at most 30", claim, got, input.reads, count+1)
		}
	}
}
