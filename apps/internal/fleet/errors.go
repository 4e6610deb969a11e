package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Errors that [errors.Is] finds in an [*Error].
var (
	// ErrUnsupported means that the daemon lacks the route, as stock NSQ lacks
	// all of Millrace's.
	ErrUnsupported = errors.New("this daemon does not have that route; stock NSQ lacks it")
	// ErrNotFound means that the daemon has no such topic or channel.
	ErrNotFound = errors.New("no such topic or channel")
	// ErrDenied means that the token is missing or too weak, or that the route
	// is for local callers.
	ErrDenied = errors.New("access denied")
)

// An Error is a daemon's refusal.
type Error struct {
	Status    int    `json:"-"`
	Code      string `json:"message"` // a token such as TOPIC_NOT_FOUND
	Detail    string `json:"detail"`  // a sentence; stock daemons give none
	HTTPSPort int    `json:"https_port"`
}

func readRefusal(resp *http.Response) *Error {
	e := new(Error)
	if json.NewDecoder(io.LimitReader(resp.Body, maxRefusal)).Decode(e) != nil || e.Code == "" {
		*e = Error{Code: fmt.Sprint("HTTP_", resp.StatusCode)}
	}
	e.Status = resp.StatusCode
	return e
}

func (e *Error) Error() string {
	switch {
	case e.Is(ErrUnsupported):
		return ErrUnsupported.Error()
	case e.Detail == "":
		return e.Code
	}
	return e.Code + ": " + e.Detail
}

// Is matches ErrUnsupported, ErrNotFound and ErrDenied.
func (e *Error) Is(target error) bool {
	switch target {
	case ErrUnsupported:
		return e.Code == "NOT_FOUND"
	case ErrNotFound:
		return e.Code == "TOPIC_NOT_FOUND" || e.Code == "CHANNEL_NOT_FOUND"
	case ErrDenied:
		return e.Status == http.StatusUnauthorized || e.Status == http.StatusForbidden
	}
	return false
}
