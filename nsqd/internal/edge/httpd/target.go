package httpd

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node/pubopt"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

// A target is what the query of a publish says.
type target struct {
	topic   string                 // set once it is known to be valid
	values  url.Values             // the options as given
	options *broker.PublishOptions // nil if there are none
	ids     bool
}

// parseTarget gathers options from inside the topic and from the parameters.
// An unknown option inside the topic is refused. An unknown parameter is
// ignored, because NSQ ignores it and callers have come to send them.
func (s *server) parseTarget(r *httpapi.Request) (t target, err error) {
	given, err := r.Required("topic")
	if err != nil {
		return t, err
	}
	name, query := pubopt.Split(given)
	if !protocol.ValidName(name) {
		return t, httpapi.Errorf(http.StatusBadRequest, "INVALID_TOPIC", "topic is %.80q: want %s", name, protocol.NameRule)
	}
	t.topic = name
	if query == "" && len(r.Query) == 1 {
		return t, nil
	}

	if t.values, err = pubopt.Decode(query); err != nil {
		return t, badOption(err)
	}
	for name, values := range r.Query {
		if name == "defer" {
			values = values[:1] // as in NSQ, the first wins
		}
		if pubopt.Known(name) || name == "ids" {
			t.values[name] = append(t.values[name], values...)
		}
	}
	if t.values.Has("ids") {
		if t.ids, err = strconv.ParseBool(t.values.Get("ids")); err != nil {
			return t, badOption(&pubopt.Error{Option: "ids", Reason: "must be 1 or 0"})
		}
		t.values.Del("ids")
	}
	if t.options, err = pubopt.FromValues(t.values, s.optionLimits()); err != nil {
		return t, badOption(err)
	}
	return t, nil
}

func (s *server) optionLimits() pubopt.Limits { return pubopt.Limits{MaxDefer: s.MaxDeferTimeout} }

// ignoresBody reports whether the publish only commits or aborts a staged one.
func (t *target) ignoresBody() bool {
	return t.options != nil && (t.options.Commit != "" || t.options.Abort != "")
}

// authorize checks that the caller may use the return address in o, if any.
func authorize(r *httpapi.Request, o *broker.PublishOptions) error {
	if o == nil || o.ReplyTo == "" {
		return nil
	}
	return r.AuthorizeReplyTo(o.ReplyTo)
}

// refuseOptions fails if values holds one of the named options.
func refuseOptions(values url.Values, reason string, names ...string) error {
	for _, name := range names {
		if values.Has(name) {
			return &pubopt.Error{Option: name, Reason: reason}
		}
	}
	return nil
}

const codeInvalidDefer = "INVALID_DEFER"

func badOption(err error) error {
	code := "BAD_OPTION"
	if bad, ok := errors.AsType[*pubopt.Error](err); ok && bad.Option == "defer" {
		code = codeInvalidDefer
	}
	return &httpapi.Error{Status: http.StatusBadRequest, Code: code, Detail: err.Error()}
}

func isInvalidDefer(err error) bool {
	refused, ok := errors.AsType[*httpapi.Error](err)
	return ok && refused.Code == codeInvalidDefer
}
