package httpapi

import (
	"log/slog"
	"net/http"
	"strings"

	"github.com/millrace/millrace/pkg/loglevel"
)

// A Setting is one key of /config.
type Setting struct {
	// Get returns the value: a string is shown bare, anything else as JSON.
	Get func() any
	// Set applies a new value, or says what it accepts. It is nil if the
	// setting cannot change while the daemon runs.
	Set func(value []byte) error
}

// LogLevelSetting returns NSQ's log_level, which is written as a word and read
// as a number.
func LogLevelSetting(level *slog.LevelVar) Setting {
	return Setting{
		Get: func() any { return loglevel.Number(level.Level()) },
		Set: func(value []byte) error {
			l, err := loglevel.Parse(strings.TrimSpace(string(value)))
			if err == nil {
				level.Set(l)
			}
			return err
		},
	}
}

// Config returns the handler for GET and PUT on /config/:key. A new value may
// have up to limit bytes.
func Config(settings map[string]Setting, limit int64) Handler {
	return func(w http.ResponseWriter, r *Request) error {
		key := r.Param("key")
		setting, known := settings[key]
		if r.Method == http.MethodPut {
			if err := put(r, key, setting, limit); err != nil {
				return err
			}
		}
		if !known {
			return Errorf(http.StatusBadRequest, "INVALID_OPTION", "there is no setting %.64q", key)
		}
		value := setting.Get()
		if text, ok := value.(string); ok {
			return Text(w, text)
		}
		return JSON(w, value)
	}
}

func put(r *Request, key string, setting Setting, limit int64) error {
	value, err := r.ReadBody(limit, "INVALID_VALUE")
	switch {
	case err != nil:
		return err
	case len(value) == 0:
		return Errorf(http.StatusRequestEntityTooLarge, "INVALID_VALUE", "the body must hold the new value")
	case setting.Set == nil:
		return Errorf(http.StatusBadRequest, "INVALID_OPTION", "%.64q cannot be set while the daemon runs", key)
	}
	if err := setting.Set(value); err != nil {
		return Errorf(http.StatusBadRequest, "INVALID_VALUE", "%s: %v", key, err)
	}
	return nil
}
