package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// maxNotifications bounds those that wait to be sent. Further ones are logged and dropped.
const maxNotifications = 1024

// An event is an action, as --notification-http-endpoint hears of it.
type event struct {
	Action    string         `json:"action"`
	Topic     string         `json:"topic"`
	Channel   string         `json:"channel,omitempty"`
	Node      string         `json:"node,omitempty"`
	Changes   policy.Changes `json:"changes,omitempty"` // of a policy
	Timestamp int64          `json:"timestamp"`
	User      string         `json:"user,omitempty"`
	RemoteIP  string         `json:"remote_ip"` // with the port, as in NSQ
	UserAgent string         `json:"user_agent"`
	URL       string         `json:"url"`
	Via       string         `json:"via"`
}

func newEvent(verb string, t fleet.Target) event {
	return event{Action: verb + "_" + t.Kind(), Topic: t.Topic, Channel: t.Channel}
}

func (e event) on(node string) event {
	e.Node = node
	return e
}

// A notifier posts events in the background, in order, once each.
type notifier struct {
	endpoint string // empty if there is none
	client   *http.Client
	logger   *slog.Logger
	queue    chan event
	failed   atomic.Int64
}

func newNotifier(endpoint string, client *http.Client, logger *slog.Logger) *notifier {
	return &notifier{endpoint: endpoint, client: client, logger: logger, queue: make(chan event, maxNotifications)}
}

// send queues an event that r caused.
func (n *notifier) send(r *http.Request, e event) {
	if n.endpoint == "" {
		return
	}
	scheme := "http"
	if r.Header.Get("X-Scheme") == "https" {
		scheme = "https"
	}
	e.Timestamp, e.User, e.RemoteIP, e.UserAgent = time.Now().Unix(), basicUser(r), r.RemoteAddr, r.UserAgent()
	e.URL = scheme + "://" + r.Host + r.URL.RequestURI()
	e.Via, _ = os.Hostname() // an event without it is better than none
	select {
	case n.queue <- e:
	default:
		n.fail(e, fmt.Errorf("%d others are waiting", maxNotifications))
	}
}

func (n *notifier) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-n.queue:
			if err := n.post(ctx, e); err != nil {
				n.fail(e, err)
			}
		}
	}
}

func (n *notifier) post(ctx context.Context, e event) error {
	body, err := json.Marshal(e)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, n.endpoint, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := n.client.Do(req)
	if err != nil {
		return fleet.WithoutURL(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("the endpoint answered %d", resp.StatusCode)
	}
	return nil
}

func (n *notifier) fail(e event, err error) {
	n.failed.Add(1)
	n.logger.Warn("a notification was not delivered", "action", e.Action, "topic", e.Topic, "error", err)
}
