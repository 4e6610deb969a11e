package contrib

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestAlertsAndDashboardUseServedMetrics(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("the dashboard uses process metrics that not every system has")
	}
	c := rig.StartCluster(t, 1, 3, rig.NewAuthority(t).Flags(t, "--e2e-processing-latency-percentile=0.99")...)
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

	for _, d := range []*rig.Daemon{c.Nodes[0], c.Lookupds[0], rig.Millrace.Admin(t, "--lookupd-http-address="+c.Lookupds[0].HTTP)} {
		t.Run("promtool accepts the metrics", func(t *testing.T) { promtool(t, d.Get(t, "/metrics").OK(), "check", "metrics") })
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "config", "prometheus.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
}

// promtool runs that program in contrib/prometheus, and expects success.
func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip(err)
	}
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Dir, cmd.Stdin = "../../../contrib/prometheus", strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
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
