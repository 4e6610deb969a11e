package httpd

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// The limits of a lane. Its timeouts are those of the server behind it.
const (
	laneBuffer   = 8 << 10          // a longer request, head and body, goes to net/http
	firstTimeout = 10 * time.Second // for a connection's first request
	idleTimeout  = 2 * time.Minute  // for each later request and its reply
	stopGrace    = time.Second      // for a reply under way at a stop
)

// A lane serves the simple publishes with which one connection begins. It
// consumes no byte of a request until it knows that it will serve it.
type lane struct {
	conn   net.Conn
	remote string
	in     *bufio.Reader

	head   bytes.Reader
	parser *bufio.Reader // reads head
	body   bytes.Reader
	reply  reply

	second int64  // when the deadline and date were last renewed
	date   []byte // in HTTP's format
}

func newLane(conn net.Conn) *lane {
	return &lane{
		conn:   conn,
		remote: conn.RemoteAddr().String(),
		in:     bufio.NewReaderSize(conn, laneBuffer),
		parser: bufio.NewReaderSize(nil, 512),
		reply:  reply{header: http.Header{}},
	}
}

// serve returns the connection for net/http to go on with, or nil once it has
// closed it. A deadline fails to be set only on a closed connection, which the
// next read or write reports.
func (l *lane) serve(ctx context.Context, h http.Handler) net.Conn {
	_ = l.conn.SetDeadline(time.Now().Add(firstTimeout))
	defer context.AfterFunc(ctx, func() {
		_ = l.conn.SetReadDeadline(time.Now())
		_ = l.conn.SetWriteDeadline(time.Now().Add(stopGrace))
	})()
	for ctx.Err() == nil {
		if _, err := l.in.Peek(1); err != nil {
			break
		}
		r, size := l.peekRequest()
		if r == nil {
			unread, _ := l.in.Peek(l.in.Buffered())
			_ = l.conn.SetDeadline(time.Time{})
			return &rewound{Conn: l.conn, unread: bytes.Clone(unread)}
		}
		h.ServeHTTP(&l.reply, r.WithContext(ctx))
		l.renew(ctx)
		if _, err := l.conn.Write(l.reply.finish(l.date)); err != nil {
			break
		}
		_, _ = l.in.Discard(size) // it is all buffered
	}
	l.conn.Close()
	return nil
}

// peekRequest returns the next request and its size in bytes, or nil unless it
// is a publish that needs none of HTTP's finer points.
func (l *lane) peekRequest() (*http.Request, int) {
	const start, blankLine = "POST /pub?", "\r\n\r\n"
	buffered, _ := l.in.Peek(l.in.Buffered())
	end := bytes.Index(buffered, []byte(blankLine))
	if end < 0 || !bytes.HasPrefix(buffered, []byte(start)) {
		return nil, 0
	}
	end += len(blankLine)
	l.head.Reset(buffered[:end])
	l.parser.Reset(&l.head)
	r, err := http.ReadRequest(l.parser)
	if err != nil || l.parser.Buffered()+l.head.Len() > 0 || !simple(r) || r.ContentLength > int64(laneBuffer-end) {
		return nil, 0
	}
	whole, err := l.in.Peek(end + int(r.ContentLength))
	if err != nil {
		return nil, 0
	}
	l.body.Reset(whole[end:])
	r.Body, r.RemoteAddr = io.NopCloser(&l.body), l.remote
	return r, len(whole)
}

// simple reports whether r is HTTP/1.1 on a connection that stays open, with a
// body of known length that comes unasked.
func simple(r *http.Request) bool {
	for name := range r.Header {
		// The parser allows a space in a name, and the server refuses it.
		if name == "Expect" || strings.Contains(name, " ") {
			return false
		}
	}
	return r.Proto == "HTTP/1.1" && r.Host != "" && !r.Close && r.ContentLength >= 0 && r.TransferEncoding == nil
}

// renew moves the deadline and the date on, at most once a second.
func (l *lane) renew(ctx context.Context) {
	now := time.Now()
	if now.Unix() == l.second {
		return
	}
	l.second, l.date = now.Unix(), now.UTC().AppendFormat(l.date[:0], http.TimeFormat)
	_ = l.conn.SetDeadline(now.Add(idleTimeout))
	if ctx.Err() != nil { // that undid the deadline of the stop
		_ = l.conn.SetDeadline(now.Add(stopGrace))
	}
}

// A reply is an [http.ResponseWriter] that gathers a short response.
type reply struct {
	header http.Header
	status int
	body   []byte
	wire   bytes.Buffer
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(status int) { r.status = status }

func (r *reply) Write(p []byte) (int, error) {
	r.body = append(r.body, p...)
	return len(p), nil
}

// finish returns the response's bytes, and makes r ready for the next one.
func (r *reply) finish(date []byte) []byte {
	status, w := max(r.status, http.StatusOK), &r.wire
	w.Reset()
	w.WriteString("HTTP/1.1 " + strconv.Itoa(status) + " " + http.StatusText(status) + "\r\n")
	delete(r.header, "Content-Length")
	_ = r.header.Write(w) // a bytes.Buffer never fails
	w.WriteString("Content-Length: " + strconv.Itoa(len(r.body)) + "\r\nDate: ")
	w.Write(date)
	w.WriteString("\r\n\r\n")
	w.Write(r.body)

	clear(r.header)
	r.status, r.body = 0, r.body[:0]
	return w.Bytes()
}
