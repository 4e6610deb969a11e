// Package pubopt parses publish options: the URL query that may follow a
// topic's name, as in "orders?key=eu.paid&dedup=o-1842".
//
// Nothing is ignored: an option is either understood or refused with an
// [*Error] that names it. Whether options combine is for the broker to say.
package pubopt

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxEscaped is room for any options within their limit, however they are escaped.
	maxEscaped = 3 * (protocol.MaxOptionsLength + 1)
	// maxToken bounds a dedup id, a transaction token and a correlation id,
	// which the broker keeps in memory.
	maxToken = 256
	// maxPattern bounds to_re, which is compiled on the publish path.
	maxPattern = 1024
	// maxPatternSteps bounds it with its counted repeats written out, which
	// could otherwise turn a kilobyte into tens of megabytes.
	maxPatternSteps = 4096

	headerPrefix   = "h."
	reservedHeader = "millrace-"
)

// Limits holds the bounds that the operator sets.
type Limits struct {
	MaxDefer time.Duration
}

// An Error says which option was refused, and why.
type Error struct {
	Option string
	Reason string
}

func (e *Error) Error() string {
	return fmt.Sprintf("option %.64q %s", e.Option, e.Reason)
}

// Split separates a topic's name from the query that follows it, if any.
func Split(s string) (topic, query string) {
	topic, query, _ = strings.Cut(s, "?")
	return topic, query
}

// Parse is [Decode] followed by [FromValues].
func Parse(query string, limits Limits) (*broker.PublishOptions, error) {
	values, err := Decode(query)
	if err != nil {
		return nil, err
	}
	return FromValues(values, limits)
}

// Decode unescapes a query. Unlike [url.ParseQuery], it names the option at
// fault and takes a semicolon as plain text.
func Decode(query string) (url.Values, error) {
	values := url.Values{}
	size := -1 // the first pair has no separator
	for pair := range strings.SplitSeq(query, "&") {
		rawName, rawValue, _ := strings.Cut(pair, "=")
		if size += 1 + len(pair); size > maxEscaped {
			return nil, tooLong(rawName)
		}
		if pair == "" {
			continue
		}
		name, nameErr := url.QueryUnescape(rawName)
		value, valueErr := url.QueryUnescape(rawValue)
		if nameErr != nil || valueErr != nil {
			return nil, &Error{rawName, "has a % that is not followed by two hex digits"}
		}
		values.Add(name, value)
	}
	return values, nil
}

// Known reports whether name is a publish option. It lets HTTP pick the
// options out of a request's other parameters.
func Known(name string) bool {
	_, ok := options[name]
	return ok || strings.HasPrefix(name, headerPrefix)
}

// FromValues checks decoded options. It returns nil if there are none. The
// result shares memory with values.
func FromValues(values url.Values, limits Limits) (*broker.PublishOptions, error) {
	if len(values) == 0 {
		return nil, nil
	}
	p := &parser{limits: limits}
	size := -1
	for _, name := range slices.Sorted(maps.Keys(values)) {
		for i, value := range values[name] {
			if size += 1 + len(name) + len(value); size > protocol.MaxOptionsLength {
				return nil, tooLong(name)
			}
			if err := p.set(name, value, i > 0); err != nil {
				return nil, &Error{name, err.Error()}
			}
		}
	}
	if values.Has("at") && values.Has("defer") {
		return nil, &Error{"at", "cannot be given with defer"}
	}
	if len(p.To) > 0 || p.ToPattern != nil {
		p.Mandatory = true
	}
	return &p.PublishOptions, nil
}

func tooLong(name string) error {
	return &Error{name, fmt.Sprintf("takes the options past their limit of %d bytes", protocol.MaxOptionsLength)}
}

// A parser gathers the options of one publish. The errors of its methods
// complete a sentence that begins with the option's name.
type parser struct {
	broker.PublishOptions
	limits Limits
}

var options = map[string]struct {
	repeatable bool
	set        func(p *parser, value string) error
}{
	"key":       {true, (*parser).addKey},
	"to":        {true, (*parser).addChannel},
	"to_re":     {false, (*parser).setPattern},
	"mandatory": {false, (*parser).setMandatory},
	"defer":     {false, (*parser).setDefer},
	"at":        {false, (*parser).setAt},
	"priority":  {false, (*parser).setPriority},
	"reply_to":  {false, (*parser).setReplyTo},
	"reply":     {false, (*parser).setReply},
	"dedup":     {false, func(p *parser, v string) error { return setToken(&p.Dedup, v) }},
	"prepare":   {false, func(p *parser, v string) error { return setToken(&p.Prepare, v) }},
	"commit":    {false, func(p *parser, v string) error { return setToken(&p.Commit, v) }},
	"abort":     {false, func(p *parser, v string) error { return setToken(&p.Abort, v) }},
	"corr":      {false, func(p *parser, v string) error { return setToken(&p.Corr, v) }},
}

func (p *parser) set(name, value string, repeated bool) error {
	// Options are shown in JSON, which could not carry other bytes unchanged.
	if !utf8.ValidString(name) || !utf8.ValidString(value) {
		return errors.New("is not valid UTF-8")
	}
	if header, ok := strings.CutPrefix(name, headerPrefix); ok {
		return p.addHeader(header, value)
	}
	option, ok := options[name]
	switch {
	case !ok:
		known := strings.Join(slices.Sorted(maps.Keys(options)), ", ")
		return fmt.Errorf("is unknown; the options are %s and h.NAME", known)
	case repeated && !option.repeatable:
		return errors.New("may be given only once")
	case value == "":
		return errors.New("needs a value")
	}
	return option.set(p, value)
}

func (p *parser) addHeader(name, value string) error {
	if name == "" {
		return errors.New("needs a header name, as in h.tenant")
	}
	if strings.HasPrefix(strings.ToLower(name), reservedHeader) {
		return fmt.Errorf("is reserved: only the broker sets %s* headers", reservedHeader)
	}
	if p.Headers == nil {
		p.Headers = map[string][]string{}
	}
	p.Headers[name] = append(p.Headers[name], value)
	return nil
}

func (p *parser) addKey(key string) error {
	p.Keys = append(p.Keys, key)
	return nil
}

func (p *parser) addChannel(name string) error {
	if !protocol.ValidName(name) {
		return fmt.Errorf("must be a channel name, not %.80q", name)
	}
	p.To = append(p.To, name)
	return nil
}

func (p *parser) setPattern(expr string) (err error) {
	if len(expr) > maxPattern {
		return fmt.Errorf("is longer than %d bytes", maxPattern)
	}
	if tree, err := syntax.Parse(expr, syntax.Perl); err == nil && steps(tree) > maxPatternSteps {
		return fmt.Errorf("has more than %d elements once its repeats are written out", maxPatternSteps)
	}
	if p.ToPattern, err = regexp.Compile(expr); err != nil {
		return fmt.Errorf("must be a regular expression: %q", err.Error())
	}
	return nil
}

// steps estimates the size of re's compiled form.
func steps(re *syntax.Regexp) int {
	n := 1
	if re.Op == syntax.OpLiteral {
		n = len(re.Rune)
	}
	for _, sub := range re.Sub {
		n += steps(sub)
	}
	if re.Op == syntax.OpRepeat {
		n *= max(re.Min, re.Max, 1)
	}
	return n
}

func (p *parser) setMandatory(value string) (err error) {
	if p.Mandatory, err = strconv.ParseBool(value); err != nil {
		return fmt.Errorf("must be 1 or 0, not %.80q", value)
	}
	return nil
}

// setDefer takes a duration, or as NSQ does, milliseconds.
func (p *parser) setDefer(value string) (err error) {
	text := value
	if _, err := strconv.ParseInt(value, 10, 64); err == nil {
		text += "ms"
	}
	if p.Defer, err = policy.ParseDuration(text); err != nil || p.Defer < 0 || p.Defer > p.limits.MaxDefer {
		return fmt.Errorf("must be 0 to %d milliseconds, or such a duration as 90s or 7d up to %v, not %.80q",
			p.limits.MaxDefer.Milliseconds(), p.limits.MaxDefer, value)
	}
	return nil
}

func (p *parser) setAt(value string) (err error) {
	if p.At, err = policy.ParseTime(value); err != nil {
		return fmt.Errorf("is %.80q: %w", value, err)
	} else if time.Until(p.At) > p.limits.MaxDefer {
		return fmt.Errorf("is %.80q: want a time at most %v ahead", value, p.limits.MaxDefer)
	}
	return nil
}

func (p *parser) setPriority(value string) error {
	var ok bool
	if p.Priority, ok = protocol.ParsePriority(value); !ok {
		return fmt.Errorf("must be high, normal or low, not %.80q", value)
	}
	return nil
}

func (p *parser) setReplyTo(topic string) error {
	if !protocol.ValidName(topic) {
		return fmt.Errorf("must be a topic name, not %.80q", topic)
	}
	p.ReplyTo = topic
	return nil
}

func (p *parser) setReply(value string) error {
	id, ok := protocol.ParseID([]byte(value))
	if !ok {
		return fmt.Errorf("must be a message id of 16 hex digits, not %.80q", value)
	}
	p.Reply = &id
	return nil
}

func setToken(field *string, value string) error {
	if len(value) > maxToken {
		return fmt.Errorf("is longer than %d bytes", maxToken)
	}
	*field = value
	return nil
}
