package httpd

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"unicode/utf8"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node/pubopt"
	"github.com/millrace/millrace/pkg/httpapi"
)

// The limits of a JSON batch, whose every message is a record of its own. Past
// them it gets 400.
const (
	maxBatchMessages = 10_000
	maxBatchPatterns = 16 // different values of to_re, each of which is compiled
)

// notAtomic lists the options that cannot be part of a JSON batch.
var notAtomic = []string{"prepare", "commit", "abort", "reply"}

// storeJSON publishes a JSON batch to t, and replies.
func (s *server) storeJSON(w http.ResponseWriter, r *httpapi.Request, t target, body []byte) error {
	parser := batchParser{take: r.Take, target: t, limits: s.optionLimits(), maxMsgSize: s.MaxMsgSize}
	batch, err := parser.parse(body)
	if err != nil {
		return err
	}
	if len(batch) == 0 {
		return s.storeNothing(w, t)
	}
	for i := range batch {
		if err := authorize(r, batch[i].Options); err != nil {
			return err
		}
	}
	if err := s.Broker.PublishAtomic(t.topic, batch); err != nil {
		return refusal(err)
	}
	ids, duplicate := make([]string, len(batch)), false
	for i := range batch {
		if batch[i].Duplicate {
			duplicate = true
		} else if t.ids {
			ids[i] = batch[i].ID.String()
		}
	}
	return replyStored(w, t, len(ids), duplicate, func(i int) string { return ids[i] })
}

// A batchParser reads one JSON batch.
type batchParser struct {
	take       func(bytes int) error // is asked for memory before it is used
	target     target
	limits     pubopt.Limits
	maxMsgSize int64
	patterns   map[string]*regexp.Regexp
}

func invalidBody(format string, args ...any) error {
	return httpapi.Errorf(http.StatusBadRequest, "INVALID_BODY", format, args...)
}

func (p *batchParser) parse(body []byte) ([]broker.Publish, error) {
	err := errors.Join(
		refuseOptions(p.target.values, "does not apply to format=json", notAtomic...),
		refuseOptions(p.target.values, "belongs in each message's options with format=json", "dedup"))
	if err != nil {
		return nil, badOption(err)
	}
	// The decoder would quietly replace such bytes.
	if !utf8.Valid(body) {
		return nil, invalidBody("the body is not UTF-8: send other bytes as body_base64")
	}
	// The decoder has a buffer, and the bodies are copied: decoded, and to the log.
	if err := p.take(3 * len(body)); err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if token, _ := dec.Token(); token != json.Delim('[') {
		return nil, invalidBody(`want a JSON list such as [{"body":"text","options":{"key":"k"}}]`)
	}
	var batch []broker.Publish
	for dec.More() {
		if len(batch) == maxBatchMessages {
			return nil, invalidBody("want at most %d messages", maxBatchMessages)
		}
		publish, err := p.message(dec, len(batch)+1)
		if err != nil {
			return nil, err
		}
		if err := p.take(recordCost(publish.Options)); err != nil {
			return nil, err
		}
		batch = append(batch, publish)
	}
	if token, _ := dec.Token(); token != json.Delim(']') {
		return nil, invalidBody("the list is not closed")
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, invalidBody("something follows the list")
	}
	return batch, nil
}

// recordCost estimates the memory that one message of a batch takes beside its
// body. Its options are encoded and copied to the log, even if it shares them.
func recordCost(o *broker.PublishOptions) int {
	const perRecord, perValue = 1024, 64
	cost := perRecord
	if o == nil {
		return cost
	}
	add := func(values ...string) {
		for _, value := range values {
			cost += perValue + 2*len(value)
		}
	}
	add(o.Keys...)
	add(o.To...)
	add(o.Dedup, o.ReplyTo, o.Corr)
	for name, values := range o.Headers {
		add(name)
		add(values...)
	}
	return cost
}

// message reads the nth message of the batch, counting from 1.
func (p *batchParser) message(dec *json.Decoder, n int) (publish broker.Publish, err error) {
	var m struct {
		Body       string      `json:"body"`
		BodyBase64 []byte      `json:"body_base64"`
		Options    jsonOptions `json:"options"`
	}
	if err := dec.Decode(&m); err != nil {
		err = fmt.Errorf("message %d: %w", n, err)
		if _, ok := errors.AsType[*pubopt.Error](err); ok {
			return publish, badOption(err)
		}
		return publish, invalidBody("%.200s; want an object with a string body or body_base64, and perhaps options", err)
	}
	publish = broker.Publish{Count: 1, Body: append(m.BodyBase64, m.Body...)}
	switch size := int64(len(publish.Body)); {
	case m.Body != "" && len(m.BodyBase64) > 0:
		return publish, invalidBody("message %d: want body or body_base64, not both", n)
	case size == 0:
		return publish, httpapi.Errorf(http.StatusBadRequest, "MSG_EMPTY", "message %d: want a body of at least one byte", n)
	case size > p.maxMsgSize:
		return publish, tooLarge("MSG_TOO_BIG", "message %d has %d bytes: want at most %d", n, size, p.maxMsgSize)
	}
	if publish.Options, err = p.options(url.Values(m.Options)); err != nil {
		return publish, badOption(fmt.Errorf("message %d: %w", n, err))
	}
	return publish, nil
}

// options lays a message's own options over those of the query.
func (p *batchParser) options(own url.Values) (*broker.PublishOptions, error) {
	if len(own) == 0 {
		return p.target.options, nil
	}
	if err := refuseOptions(own, "does not apply to format=json", notAtomic...); err != nil {
		return nil, err
	}
	values := url.Values{}
	maps.Copy(values, p.target.values)
	if own.Has("defer") || own.Has("at") { // either replaces the other
		values.Del("defer")
		values.Del("at")
	}
	maps.Copy(values, own)

	expr := values.Get("to_re")
	pattern := p.patterns[expr]
	if pattern != nil && len(values["to_re"]) == 1 {
		values.Del("to_re")
		values.Set("mandatory", "1") // as to_re implies
	}
	o, err := pubopt.FromValues(values, p.limits)
	switch {
	case err != nil:
		return nil, err
	case pattern != nil:
		o.ToPattern = pattern
	case o.ToPattern != nil && len(p.patterns) == maxBatchPatterns:
		return nil, &pubopt.Error{Option: "to_re", Reason: fmt.Sprintf("may have at most %d different values in a batch", maxBatchPatterns)}
	case o.ToPattern != nil:
		if p.patterns == nil {
			p.patterns = make(map[string]*regexp.Regexp)
		}
		p.patterns[expr] = o.ToPattern
	}
	return o, nil
}

// jsonOptions are publish options written as a URL query, or as an object whose
// values are strings, numbers, booleans or lists of strings.
type jsonOptions url.Values

func (o *jsonOptions) UnmarshalJSON(data []byte) error {
	var query string
	if json.Unmarshal(data, &query) == nil {
		values, err := pubopt.Decode(query)
		*o = jsonOptions(values)
		return err
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return errors.New("options is neither an object nor a URL query")
	}
	*o = make(jsonOptions, len(fields))
	for name, raw := range fields {
		values := []string{string(raw)} // a number or a boolean stands as written
		var err error
		switch raw[0] {
		case '"':
			err = json.Unmarshal(raw, &values[0])
		case '[':
			values = nil
			err = json.Unmarshal(raw, &values)
		}
		if err != nil || raw[0] == '{' || string(raw) == "null" {
			return &pubopt.Error{Option: name, Reason: "must be a string, a number or a list of strings"}
		}
		(*o)[name] = values
	}
	return nil
}
