package httpapi

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/julienschmidt/httprouter"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

// A Request is an HTTP request that has been parsed and admitted. Its methods
// read query parameters, of which the first value counts, and fail with an
// [*Error] that a [Handler] can return as it is.
type Request struct {
	*http.Request
	Query  url.Values
	Caller string // the name of the caller's token, if it has one
	// Token is the caller's, or nil. It is nil on a relayed request too, so its
	// topics must be checked before a request is relayed.
	Token *Token

	params   httprouter.Params
	router   *Router
	exchange exchange
}

// Param returns the part of the path that matched :name or *name in the route.
func (r *Request) Param(name string) string { return r.params.ByName(name) }

// Required returns a parameter, or fails with MISSING_ARG_ and its name. An
// empty value is not missing.
func (r *Request) Required(name string) (string, error) {
	if !r.Query.Has(name) {
		return "", &Error{Status: http.StatusBadRequest, Code: "MISSING_ARG_" + strings.ToUpper(name)}
	}
	return r.Query.Get(name), nil
}

// Name returns a required parameter that holds a topic or channel name. NSQ's
// routes disagree on the code for an invalid one, so the caller gives it.
func (r *Request) Name(param, invalidCode string) (string, error) {
	name, err := r.Required(param)
	if err == nil && !protocol.ValidName(name) {
		return "", Errorf(http.StatusBadRequest, invalidCode, "%s is %.80q: want %s", param, name, protocol.NameRule)
	}
	return name, err
}

// TopicChannel returns the topic and channel parameters, checked as on all of
// NSQ's /channel routes.
func (r *Request) TopicChannel() (topic, channel string, err error) {
	if topic, err = r.Name("topic", "INVALID_ARG_TOPIC"); err != nil {
		return "", "", err
	}
	channel, err = r.Name("channel", "INVALID_ARG_CHANNEL")
	return topic, channel, err
}

// Int returns a whole-number parameter from least to most, or fallback if it
// is absent.
func (r *Request) Int(name string, fallback, least, most int) (int, error) {
	if !r.Query.Has(name) {
		return fallback, nil
	}
	n, err := strconv.Atoi(r.Query.Get(name))
	if err != nil || n < least || n > most {
		return 0, r.Invalid(name, "want a whole number from "+strconv.Itoa(least)+" to "+strconv.Itoa(most))
	}
	return n, nil
}

// Duration returns a parameter such as 90s, from zero to most, or fallback if
// it is absent.
func (r *Request) Duration(name string, fallback, most time.Duration) (time.Duration, error) {
	if !r.Query.Has(name) {
		return fallback, nil
	}
	d, err := policy.ParseDuration(r.Query.Get(name))
	if err != nil || d < 0 || d > most {
		return 0, r.Invalid(name, "want a duration such as 500ms or 10s, up to "+most.String())
	}
	return d, nil
}

// Bool returns a parameter that is true, false, 1 or 0, or fallback if it is
// absent.
func (r *Request) Bool(name string, fallback bool) (bool, error) {
	if !r.Query.Has(name) {
		return fallback, nil
	}
	b, err := strconv.ParseBool(r.Query.Get(name))
	if err != nil {
		return false, r.Invalid(name, "want true or false")
	}
	return b, nil
}

// Invalid returns a 400 with INVALID_ARG_ and the parameter's name, whose
// detail quotes the value and goes on with why.
func (r *Request) Invalid(name, why string) error {
	return Errorf(http.StatusBadRequest, "INVALID_ARG_"+strings.ToUpper(name), "%s is %.80q: %s", name, r.Query.Get(name), why)
}

// Require checks that the caller also has the given access, for a request that
// asks more than is usual on its route. An admin action is logged.
func (r *Request) Require(access Access) error {
	_, err := r.router.admit(r.Request, r.Token, demand{access: access, reach: coveredTopics})
	return err
}

// AuthorizeReplyTo checks that the caller may name topic as a return address,
// to which the broker will publish on its behalf. Under TCP AUTH that takes a
// secret that may publish there, or a token with the publish scope. A limited
// token must cover it.
func (r *Request) AuthorizeReplyTo(topic string) error {
	if err := r.Token.Confine(topic); err != nil || r.router.guard.options.Secrets == nil {
		return err
	}
	return r.router.guard.checkCredential(r.Request, r.Token, Publish, topic, "")
}
