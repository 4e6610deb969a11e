package admin

import (
	"compress/flate"
	"compress/gzip"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// compressed encodes replies with gzip or deflate, whichever the caller offers first.
func compressed(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Accept-Encoding")
		encoding := chooseEncoding(r.Header.Get("Accept-Encoding"))
		if encoding == "" {
			next.ServeHTTP(w, r)
			return
		}
		cw := &compressor{ResponseWriter: w, encoding: encoding}
		next.ServeHTTP(cw, r)
		if cw.encoder != nil {
			_ = cw.encoder.Close() // it fails only once the client has gone
		}
	})
}

func chooseEncoding(accepted string) string {
	for offer := range strings.SplitSeq(strings.ToLower(accepted), ",") {
		name, weight, _ := strings.Cut(strings.ReplaceAll(offer, " ", ""), ";q=")
		if q, err := strconv.ParseFloat(weight, 64); (name == "gzip" || name == "deflate") && (err != nil || q > 0) {
			return name
		}
	}
	return ""
}

// A compressor encodes a 200 reply, and passes others on as they are.
type compressor struct {
	http.ResponseWriter
	encoding string
	started  bool
	encoder  io.WriteCloser
}

func (c *compressor) WriteHeader(status int) {
	if !c.started && status == http.StatusOK {
		c.Header().Del("Content-Length")
		c.Header().Set("Content-Encoding", c.encoding)
		// Only a bad level is an error. As NSQ's, the deflate stream is bare.
		if c.encoding == "gzip" {
			c.encoder, _ = gzip.NewWriterLevel(c.ResponseWriter, flate.BestSpeed)
		} else {
			c.encoder, _ = flate.NewWriter(c.ResponseWriter, flate.BestSpeed)
		}
	}
	c.started = true
	c.ResponseWriter.WriteHeader(status)
}

func (c *compressor) Write(p []byte) (int, error) {
	if !c.started {
		c.WriteHeader(http.StatusOK)
	}
	if c.encoder == nil {
		return c.ResponseWriter.Write(p)
	}
	return c.encoder.Write(p)
}
