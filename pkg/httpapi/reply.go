// Package httpapi holds what the daemons' HTTP APIs share: NSQ's conventions
// for queries, replies and errors, the rules on who may call what, and a server
// with limits. It is not a public API.
//
// Invariant: a route cannot be registered without an [Access] class, and its
// handler runs only after the router's [Guard] has admitted the request. A
// route refuses tokens that are limited to some topics, unless it is registered
// as keeping to them.
package httpapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// An Error is a refusal that a [Handler] returns and the client receives.
type Error struct {
	Status    int    `json:"-"`
	Code      string `json:"message"`              // a token such as TOPIC_NOT_FOUND
	Detail    string `json:"detail,omitempty"`     // a sentence that names the cause
	HTTPSPort int    `json:"https_port,omitempty"` // where to go, with TLS_REQUIRED
	Cause     error  `json:"-"`                    // for [errors.Is]; the client does not get it
}

// Errorf returns an [Error] with a formatted detail.
func Errorf(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Detail == "" {
		return e.Code
	}
	return e.Code + ": " + e.Detail
}

func (e *Error) Unwrap() error { return e.Cause }

// ServeHTTP answers with e.
func (e *Error) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	body, _ := json.Marshal(e) // strings and an integer always encode
	markReply(w)
	if e.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	write(w, e.Status, jsonType, body)
}

// TLSRequired returns NSQ's refusal of a plain request, which tells clients the
// port to try instead. As a handler, it refuses every request.
func TLSRequired(httpsPort int) *Error {
	return &Error{Status: http.StatusForbidden, Code: "TLS_REQUIRED", HTTPSPort: httpsPort}
}

const (
	jsonType = "application/json; charset=utf-8"
	textType = "text/plain; charset=utf-8"
)

// JSON answers 200 with v. It fails as [Bytes] does, or if v cannot be encoded.
func JSON(w http.ResponseWriter, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return fmt.Errorf("encode the reply: %w", err)
	}
	return Bytes(w, jsonType, body)
}

// Text answers 200 with plain text. It fails as [Bytes] does.
func Text(w http.ResponseWriter, text string) error { return Bytes(w, textType, []byte(text)) }

// Bytes answers 200 with body. If that is larger than what a handler's request
// holds, it takes the rest, and fails as [Request.Take] does, having written nothing.
func Bytes(w http.ResponseWriter, contentType string, body []byte) error {
	if e, ok := w.(*exchange); ok {
		if err := e.take(max(int64(len(body))-e.claim.Held(), 0)); err != nil {
			return err
		}
	}
	write(w, http.StatusOK, contentType, body)
	return nil
}

// markReply sets the header without which go-nsq expects an older format.
func markReply(w http.ResponseWriter) {
	w.Header().Set("X-Nsq-Content-Type", "nsq; version=1.0")
}

func setType(w http.ResponseWriter, contentType string) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
}

func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	setType(w, contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(status)
	_, _ = w.Write(body) // it fails only once the client has gone
}
