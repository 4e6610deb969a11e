package httpd

import (
	"net/http"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
)

// maxHeaderValues bounds the h.NAME parameters of one search.
const maxHeaderValues = 128

// findPage serves /topic/find.
func (s *server) findPage(r *httpapi.Request) (p logPage, err error) {
	search, err := parseSearch(r)
	if err != nil {
		return p, err
	}
	t, from, limit, err := s.stretch(r)
	if err != nil {
		return p, err
	}
	p.messages, err = fetchWithin(r, func(fits broker.Fits) (found []broker.Found, err error) {
		found, p.next, p.last, err = t.Find(search, from, limit, fits)
		return found, err
	})
	p.stopped = !p.last
	return p, err
}

func parseSearch(r *httpapi.Request) (s broker.Search, err error) {
	ids, err := messageIDs(r)
	if err != nil {
		return s, err
	} else if len(ids) > 0 {
		s.ID = &ids[0]
	}
	for _, name := range []string{"key", "dedup", "contains"} {
		if r.Query.Has(name) && r.Query.Get(name) == "" {
			return s, r.Invalid(name, "want a value")
		}
	}
	s.Key, s.Dedup, s.Contains = r.Query.Get("key"), r.Query.Get("dedup"), []byte(r.Query.Get("contains"))
	s.Headers = map[string][]string{}
	count := 0
	for name, values := range r.Query {
		header, ok := strings.CutPrefix(name, "h.")
		if !ok {
			continue
		}
		if count += len(values); header == "" || count > maxHeaderValues {
			return s, httpapi.Errorf(http.StatusBadRequest, "INVALID_ARG_H",
				"h.NAME needs a header's name, as in h.tenant=acme, and may be given %d times in all", maxHeaderValues)
		}
		s.Headers[header] = values
	}
	if s.ID == nil && s.Key == "" && s.Dedup == "" && len(s.Contains) == 0 && count == 0 {
		return s, missing("FILTER", "id, key, dedup, h.NAME or contains is required")
	}
	return s, nil
}

// A standing is what a reply says of a message in one channel.
type standing struct {
	State    broker.Progress `json:"state"`
	Attempts uint16          `json:"attempts,omitempty"`
	Holder   string          `json:"holder,omitempty"`
	Deadline int64           `json:"deadline,omitempty"`
	Due      int64           `json:"due,omitempty"`
}

// standings is nil for nil, so that a plain read has no "channels".
func standings(channels []broker.Standing) map[string]standing {
	if channels == nil {
		return nil
	}
	byName := make(map[string]standing, len(channels))
	for _, c := range channels {
		s := standing{State: c.State, Attempts: c.Attempts, Holder: c.Holder}
		switch c.State {
		case broker.IsInFlight:
			s.Deadline = c.Until.UnixNano()
		case broker.IsDeferred:
			s.Due = c.Until.UnixNano()
		}
		byName[c.Channel] = s
	}
	return byName
}
