package contrib

import (
	"encoding/json"
	"regexp"
	"runtime"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestAlertsAndDashboardUseServedMetrics(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the dashboard uses process metrics that not every system has")
	}
	c := rig.StartCluster(t, 1, 3)
	c.Nodes[0].Put(t, "/policy?topic=orders", `{"replicas":3}`).OK()
	c.Nodes[0].Create(t, "orders", "billing")
	c.Nodes[0].Publish(t, "orders", "kept")
	var scrapes string
	for _, d := range c.Members() {
		scrapes += d.Get(t, "/metrics").OK()
	}
	served := setOf(regexp.MustCompile(`(?m)^\w+`).FindAllString(scrapes, -1))

	metrics := regexp.MustCompile(`\b(nsq|process|go)_\w+`)
	for _, file := range []string{"prometheus/alerts.yml", "grafana/dashboard.json"} {
		expectAmong(t, file, metrics.FindAllString(read(t, file), -1), served)
	}
}

func TestDashboardIsJSON(t *testing.T) {
	t.Parallel()
	var dashboard struct{ Panels []struct{ Title string } }
	rig.Must(t, json.Unmarshal([]byte(read(t, "grafana/dashboard.json")), &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Error("the dashboard has no panels")
	}
}
