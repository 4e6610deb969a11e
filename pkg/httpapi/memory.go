package httpapi

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/budget"
)

// sharedMemory is the budget in bytes of all the requests to one [Router].
const sharedMemory = 64 << 20

// bodyGrowth bounds a body's buffer, as a multiple of the bytes received.
const bodyGrowth = 8

// An exchange is the [http.ResponseWriter] of a [Handler], and holds the memory
// of its request. A caller that reads too slowly for the budget is cut off.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	claim   budget.Claim
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }

func (e *exchange) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, budget.Piece) {
		err := e.claim.Transfer(func() error {
			n, err := e.ResponseWriter.Write(piece)
			written += n
			return err
		}, e.interruptWrite)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError is what [http.ResponseController] calls.
func (e *exchange) FlushError() error {
	return e.claim.Transfer(http.NewResponseController(e.ResponseWriter).Flush, e.interruptWrite)
}

// A deadline fails to be set only on a connection that is closed already.
func (e *exchange) interruptWrite() { _ = http.NewResponseController(e).SetWriteDeadline(time.Now()) }
func (e *exchange) interruptRead()  { _ = http.NewResponseController(e).SetReadDeadline(time.Now()) }

func (e *exchange) take(n int64) error {
	if err := e.claim.Take(e.request.Context(), n); err != nil {
		return Errorf(http.StatusServiceUnavailable, "BUSY", "%v; try again", err)
	}
	return nil
}

// Take counts n bytes that the handler is about to allocate against the memory
// that all requests share, until it returns. It may wait, and fail with 503.
func (r *Request) Take(n int) error { return r.exchange.take(int64(n)) }

// TakeSpare is [Request.Take] for bytes that the handler could do without. It
// never waits, and reports whether there were plenty.
func (r *Request) TakeSpare(n int) bool { return r.exchange.claim.TakeSpare(int64(n)) }

// Release gives back the request's memory, that of its body too. A handler
// calls it before a long wait.
func (r *Request) Release() { r.exchange.claim.Release() }

// ReadBody returns the body, or fails with 413 and the given code if it is
// over limit bytes. It takes memory for the bytes received, not the size claimed.
func (r *Request) ReadBody(limit int64, tooBigCode string) ([]byte, error) {
	most := min(limit, 1<<40) + 1 // one more shows the end, or a body that is too big
	if r.ContentLength >= 0 {
		most = min(most, r.ContentLength+1)
	}
	var body []byte
	for r.ContentLength <= limit && int64(len(body)) < most {
		if len(body) == cap(body) {
			size := int(min(max(bodyGrowth*int64(len(body)), budget.Allowance), most))
			if err := r.Take(size - len(body)); err != nil {
				return nil, err
			}
			body = append(make([]byte, 0, size), body...)
		}
		err := r.exchange.claim.Transfer(func() (err error) {
			for end := min(len(body)+budget.Piece, cap(body)); len(body) < end && err == nil; {
				var n int
				n, err = r.Body.Read(body[len(body):end])
				body = body[:len(body)+n]
			}
			return err
		}, r.exchange.interruptRead)
		switch {
		case errors.Is(err, budget.ErrSlow):
			r.exchange.Header().Set("Connection", "close")
			return nil, Errorf(http.StatusRequestTimeout, "TOO_SLOW", "%v", err)
		case err != nil && !errors.Is(err, io.EOF):
			return nil, Errorf(http.StatusBadRequest, "INVALID_REQUEST", "the body could not be read: %v", err)
		case err != nil && int64(len(body)) < most:
			return body, nil
		}
	}
	return nil, Errorf(http.StatusRequestEntityTooLarge, tooBigCode, "the body is over the limit of %d bytes", limit)
}

// StreamJSON answers 200 with what encode writes, a piece at a time. The writer
// keeps its first error, so encode may ignore them. StreamJSON reports whether
// all was written; if not, there is nobody left to tell.
func StreamJSON(w http.ResponseWriter, encode func(*bufio.Writer)) (written bool) {
	setType(w, jsonType)
	out := bufio.NewWriterSize(w, budget.Allowance)
	encode(out)
	return out.Flush() == nil
}
