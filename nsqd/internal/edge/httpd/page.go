package httpd

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"unicode/utf8"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/httpapi"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// messageOverhead is the memory that a fetched message takes beside its bytes.
	messageOverhead = 256
	// escapeBytes is how much of a body is escaped at a time. That can make it
	// six times as large.
	escapeBytes = 4 << 10
)

// fetchWithin calls fetch, which takes messages while they fit, until it has
// one or finds none. Only the first message waits for memory, and nothing is
// held meanwhile: when memory is short, replies get shorter.
func fetchWithin[M any](r *httpapi.Request, fetch func(broker.Fits) ([]M, error)) ([]M, error) {
	for prepaid := 0; ; {
		lacking := 0
		messages, err := fetch(func(size int) bool {
			switch size += messageOverhead; {
			case size <= prepaid:
				prepaid -= size
			case !r.TakeSpare(size):
				lacking = size
				return false
			}
			return true
		})
		if err != nil || len(messages) > 0 || lacking == 0 {
			return messages, refusal(err)
		}
		if err := r.Take(lacking - prepaid); err != nil {
			return nil, err
		}
		prepaid = lacking
	}
}

// An envelope is all that a reply says of a message, except its body.
type envelope struct {
	ID        string              `json:"id"`
	Seq       uint64              `json:"seq"`
	Timestamp int64               `json:"timestamp"`
	Attempts  uint16              `json:"attempts"`
	Receipt   string              `json:"receipt,omitempty"`
	Holder    string              `json:"holder,omitempty"`
	Deadline  int64               `json:"deadline,omitempty"`
	Due       int64               `json:"due,omitempty"`
	Keys      []string            `json:"keys"`
	Headers   map[string][]string `json:"headers"`
	Priority  string              `json:"priority,omitempty"`
	Channels  map[string]standing `json:"channels,omitzero"`
}

func newEnvelope(m *broker.Message) envelope {
	meta := m.Metadata()
	e := envelope{ID: m.ID.String(), Seq: m.Seq, Timestamp: m.Timestamp, Attempts: m.Attempts, Keys: meta.Keys, Headers: meta.Headers}
	if meta.Priority != protocol.PriorityNormal {
		e.Priority = meta.Priority.String()
	}
	if e.Keys == nil {
		e.Keys = []string{}
	}
	if e.Headers == nil {
		e.Headers = map[string][]string{}
	}
	return e
}

// writePage replies with messages, and with the position next unless it is "".
// It reports whether all was written.
func writePage[M any](w http.ResponseWriter, messages []M, next string, show func(*M) (envelope, []byte)) bool {
	return httpapi.StreamJSON(w, func(out *bufio.Writer) {
		_, err := out.WriteString(`{"messages":[`)
		for i := 0; i < len(messages) && err == nil; i++ {
			if i > 0 {
				_ = out.WriteByte(',')
			}
			e, body := show(&messages[i])
			err = writeMessage(out, e, body)
		}
		if next == "" {
			_, _ = out.WriteString(`]}`)
		} else {
			_, _ = out.WriteString(`],"next":"` + next + `"}`)
		}
	})
}

// writeMessage checks only its last write, as out keeps its first error.
func writeMessage(out *bufio.Writer, e envelope, body []byte) error {
	object, _ := json.Marshal(e) // strings and integers always encode
	_, _ = out.Write(object[:len(object)-1])
	if utf8.Valid(body) {
		_, _ = out.WriteString(`,"body":"`)
		writeEscaped(out, body)
	} else {
		_, _ = out.WriteString(`,"body_base64":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, out)
		_, _ = encoder.Write(body)
		_ = encoder.Close()
	}
	_, err := out.WriteString(`"}`)
	return err
}

// writeEscaped writes valid UTF-8 as the inside of a JSON string.
func writeEscaped(out *bufio.Writer, text []byte) {
	for len(text) > 0 {
		n := min(len(text), escapeBytes)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n++
		}
		quoted, _ := json.Marshal(string(text[:n]))
		if _, err := out.Write(quoted[1 : len(quoted)-1]); err != nil {
			return
		}
		text = text[n:]
	}
}
