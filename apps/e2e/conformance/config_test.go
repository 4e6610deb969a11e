package conformance

import (
	"crypto/md5"
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// A setting is one of nsqd's flags: its default and another value, as /config shows them.
type setting struct {
	flag, standard string
	value, shown   string // value is in TOML, and without its quotes for the flag
}

var settings = []setting{
	{"broadcast-tcp-port", "", "1234", "1234"},
	{"broadcast-http-port", "", "1235", "1235"},
	{"http-client-connect-timeout", "2000000000", `"3s"`, "3000000000"},
	{"http-client-request-timeout", "5000000000", `"7s"`, "7000000000"},
	{"mem-queue-size", "10000", "12", "12"},
	{"max-bytes-per-file", "104857600", "10485760", "10485760"},
	{"sync-every", "", "13", "13"},
	{"sync-timeout", "2000000000", `"1m30s"`, "90000000000"},
	{"queue-scan-selection-count", "20", "14", "14"},
	{"queue-scan-worker-pool-max", "4", "2", "2"},
	{"msg-timeout", "60000000000", `"45s"`, "45000000000"},
	{"max-msg-timeout", "900000000000", `"5m"`, "300000000000"},
	{"max-msg-size", "1048576", "2000", "2000"},
	{"max-body-size", "5242880", "9000", "9000"},
	{"max-req-timeout", "3600000000000", `"2h"`, "7200000000000"},
	{"max-heartbeat-interval", "60000000000", `"90s"`, "90000000000"},
	{"max-rdy-count", "2500", "15", "15"},
	{"max-output-buffer-size", "65536", "32768", "32768"},
	{"output-buffer-timeout", "250000000", `"100ms"`, "100000000"},
	{"min-output-buffer-timeout", "25000000", `"10ms"`, "10000000"},
	{"max-output-buffer-timeout", "30000000000", `"10s"`, "10000000000"},
	{"max-channel-consumers", "0", "16", "16"},
	{"statsd-prefix", "", `"own."`, "own."},
	{"statsd-interval", "60000000000", `"10s"`, "10000000000"},
	{"statsd-mem-stats", "true", "false", "false"},
	{"statsd-exclude-ephemeral", "false", "true", "true"},
	{"statsd-udp-packet-size", "508", "1400", "1400"},
	{"e2e-processing-latency-window-time", "600000000000", `"1m"`, "60000000000"},
	{"tls-min-version", "", `"tls1.3"`, "772"},
	{"deflate", "true", "false", "false"},
	{"snappy", "true", "false", "false"},
	{"max-deflate-level", "6", "9", "9"},
	{"log-prefix", "[nsqd] ", `"own: "`, "own: "},
	{"log-level", "2", `"DEBUG"`, "1"},
}

func (s setting) key() string { return strings.ReplaceAll(s.flag, "-", "_") }

func expectConfig(t *testing.T, node *rig.Daemon, key, want string) {
	t.Helper()
	if r := node.Get(t, "/config/"+key); r.Status != 200 || r.Body != want {
		t.Errorf("%s; want %q", r, want)
	}
}

func TestSettings(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		flags := []string{"--verbose", "--worker-id", "-node-id", "17"}
		toml := "id = 17\n"
		for _, s := range settings {
			flags = append(flags, "--"+s.flag+"="+strings.Trim(s.value, `"`))
			toml += s.key() + " = " + s.value + "\n"
			if s.standard != "" { // the others depend on the daemon's address, or differ from NSQ's
				expectConfig(t, plain(t, kit), s.key(), s.standard)
			}
		}
		expectConfig(t, plain(t, kit), "sync_every", map[rig.Kit]string{rig.Millrace: "1", rig.Stock: "2500"}[kit])
		for source, flags := range map[string][]string{"flags": flags, "file": {"--config=" + rig.File(t, "nsqd.cfg", toml)}} {
			t.Run(source, func(t *testing.T) {
				node := kit.NSQD(t, flags...)
				for _, s := range settings {
					expectConfig(t, node, s.key(), s.shown)
				}
				expectConfig(t, node, "id", "17")
				expectConfig(t, node, "data_path", node.DataPath)
				expectConfig(t, node, "broadcast_address", node.Process.Host())
			})
		}
	})
}

func TestDefaultNodeID(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		digest := md5.Sum([]byte(hostname(t)))
		expectConfig(t, plain(t, kit), "id", fmt.Sprint(crc32.ChecksumIEEE(digest[:])%1024))
	})
}

func TestConfigFileForms(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		a, b := listen(t).Addr().String(), listen(t).Addr().String()
		config := "--config=" + rig.File(t, "nsqd.cfg", fmt.Sprintf(`
			msg_timeout = 1500
			max_rdy_count = "70"
			snappy = "false"
			mem_queue_size = 1
			no_such_key = true
			e2e_processing_latency_percentiles = [1.0, 0.5]
			auth_http_addresses = "%s,%s"
			`, a, b))

		node := kit.NSQD(t, config, "--mem-queue-size=2")
		expectConfig(t, node, "msg_timeout", "1500000000")
		expectConfig(t, node, "max_rdy_count", "70")
		expectConfig(t, node, "snappy", "false")
		expectConfig(t, node, "mem_queue_size", "2")
		expectConfig(t, node, "e2e_processing_latency_percentiles", "[1,0.5]")
		expectConfig(t, node, "auth_http_addresses", fmt.Sprintf("[%q,%q]", a, b))

		node.Restart(t, "--auth-http-address="+b)
		expectConfig(t, node, "auth_http_addresses", fmt.Sprintf("[%q]", b))
	})
}

func TestConfigRoute(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := kit.NSQD(t, "--max-msg-size=100")
		node.Get(t, "/config/no_such_key").Fails(400, "INVALID_OPTION")
		node.Put(t, "/config/no_such_key", "1").Fails(400, "INVALID_OPTION")
		node.Put(t, "/config/mem_queue_size", "1").Fails(400, "INVALID_OPTION")
		node.Put(t, "/config/nsqlookupd_tcp_addresses", "not JSON").Fails(400, "INVALID_VALUE")
		expectRefusals(t, node, "PUT", "/config/log_level",
			refusal{"", "", 413, "INVALID_VALUE"},
			refusal{"", bytesOf(101), 413, "INVALID_VALUE"},
			refusal{"", "loud", 400, "INVALID_VALUE"})

		for i, level := range []string{"debug", "info", "WARN", "error", "fatal"} {
			node.Put(t, "/config/log_level", level).Is(fmt.Sprint(i + 1))
		}
		before := node.Log()
		node.Create(t, "unlogged")
		node.Stop(t)
		if after := strings.TrimPrefix(node.Log(), before); strings.Contains(after, "unlogged") {
			t.Errorf("logged at level fatal:\n%s", after)
		}
		node.Restart(t)
		expectConfig(t, node, "log_level", "2")
	})
}
