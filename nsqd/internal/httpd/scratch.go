package httpd

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
)

// maxPooled is the most buffer space that a scratch keeps between requests:
// enough for a message of the default --max-msg-size.
const maxPooled = 4 << 20

// A scratch is the memory that one publish needs. The broker keeps no reference
// to it, so it is reused and a plain publish allocates nothing here.
type scratch struct {
	source io.LimitedReader
	body   bytes.Buffer
	framed []byte // the lines of a text batch, each behind its size
	batch  [1]broker.Publish
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func newScratch() *scratch { return scratches.Get().(*scratch) }

func (sc *scratch) release() {
	if sc.body.Cap()+cap(sc.framed) > maxPooled {
		return
	}
	sc.source.R, sc.batch[0] = nil, broker.Publish{}
	sc.body.Reset()
	scratches.Put(sc)
}

// readBody returns the request's body, which is valid until release. One of
// more than limit bytes is refused with 413 and the given code.
func (sc *scratch) readBody(r *httpapi.Request, limit int64, tooBigCode string) ([]byte, error) {
	if r.ContentLength <= limit {
		sc.source = io.LimitedReader{R: r.Body, N: max(limit, limit+1)} // the sum may overflow
		if _, err := sc.body.ReadFrom(&sc.source); err != nil {
			return nil, invalidRequest("the body could not be read: %v", err)
		}
		if int64(sc.body.Len()) <= limit {
			return sc.body.Bytes(), nil
		}
	}
	return nil, httpapi.Errorf(http.StatusRequestEntityTooLarge, tooBigCode, "the body is over the limit of %d bytes", limit)
}
