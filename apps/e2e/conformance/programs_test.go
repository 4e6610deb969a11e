package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

var daemons = []string{"nsqd", "nsqlookupd"}

func TestVersionAndHelp(t *testing.T) {
	// The default addresses are read from the help, as no test may listen on them.
	mentions := map[string][]string{
		"nsqd": {
			"0.0.0.0:4150", "0.0.0.0:4151", "0.0.0.0:4152", "-lookupd-tcp-address", "-statsd-address", "-data-path",
		},
		"nsqlookupd": {"0.0.0.0:4160", "0.0.0.0:4161", "-inactive-producer-timeout", "5m0s", "-tombstone-lifetime", "45s"},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, program := range daemons {
			version, help := kit.Run(t, program, "--version"), kit.Run(t, program, "-h")
			if version.Code != 0 || help.Code != 0 {
				t.Errorf("%s: --version exits %d and -h %d, want 0", program, version.Code, help.Code)
			}
			expectMatch(t, version.Stdout, `^`+program+` v1\.3\.0 \(built w/go.+\)`)
			for _, text := range mentions[program] {
				expectMatch(t, help.Stdout+help.Stderr, regexp.QuoteMeta(text))
			}
		}
	})
}

// runOnLoopback runs a daemon that is expected not to start.
func runOnLoopback(t *testing.T, kit rig.Kit, program string, flags ...string) rig.Result {
	t.Helper()
	args := []string{"--tcp-address=127.0.0.1:0", "--http-address=127.0.0.1:0"}
	if program == "nsqd" {
		args = append(args, "--https-address=127.0.0.1:0", "--data-path="+t.TempDir())
	}
	return kit.Run(t, program, append(args, flags...)...)
}

func TestExitCodes(t *testing.T) {
	const badFlag, cannotStart = 2, 1
	type failure struct {
		flag string
		code int
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		absent, taken := filepath.Join(t.TempDir(), "absent"), listen(t).Addr().String()
		common := []failure{
			{"--no-such-flag", badFlag},
			{"--log-level=loud", badFlag},
			{"--config=" + absent, cannotStart},
			{"--config=" + rig.File(t, "bad.cfg", "not TOML"), cannotStart},
			{"--tcp-address=" + taken, cannotStart},
			{"--http-address=" + taken, cannotStart},
		}
		own := map[string][]failure{
			"nsqlookupd": {{"--tombstone-lifetime=45", badFlag}},
			"nsqd": {
				{"--mem-queue-size=many", badFlag},
				{"--msg-timeout=60", badFlag},
				{"--tls-required=maybe", badFlag},
				{"--tls-min-version=ssl3.0", badFlag},
				{"--node-id=1024", cannotStart},
				{"--max-deflate-level=10", cannotStart},
				{"--e2e-processing-latency-percentile=1.5", cannotStart},
				{"--tls-required", cannotStart},
				{"--tls-cert=" + absent, cannotStart},
				{"--data-path=" + absent, cannotStart},
				{"--data-path=" + plain(t, kit).DataPath, cannotStart},
			},
		}
		for _, program := range daemons {
			for _, tc := range slices.Concat(common, own[program]) {
				if got := runOnLoopback(t, kit, program, tc.flag); got.Code != tc.code || got.Stderr == "" {
					t.Errorf("%s %s: got %+v, want a reason and exit status %d", program, tc.flag, got, tc.code)
				}
			}
		}
	})
}

func TestLogFormatAndSignals(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no signals to send")
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, program := range daemons {
			for _, tc := range []struct {
				flags  []string
				prefix string
				signal os.Signal
			}{
				{nil, "[" + program + "] ", syscall.SIGTERM},
				{[]string{"--log-prefix=own:", "--log-level=Debug", "--verbose=false"}, "own:", os.Interrupt},
			} {
				d := kit.Start(t, program, launch.Config{Args: tc.flags})
				d.Create(t, "t", "c")
				d.Signal(t, tc.signal)
				d.AwaitExit(t)

				stamp := `(?m)^` + regexp.QuoteMeta(tc.prefix) + `\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{6} `
				for line := range strings.Lines(d.Log()) {
					expectMatch(t, line, stamp+`(DEBUG|INFO|WARNING|ERROR): \S`)
				}
				expectMatch(t, d.Log(), stamp+`INFO: TCP: listening on `+regexp.QuoteMeta(d.TCP)+`$`)
				expectMatch(t, d.Log(), stamp+`INFO: HTTP: listening on `+regexp.QuoteMeta(d.HTTP)+`$`)
			}
		}
	})
}

func TestHTTPCanBeOff(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := kit.Start(t, "nsqd", launch.Config{Args: []string{"--http-address="}, Listeners: []launch.Listener{launch.TCP}})
		roundTrip(t, node.Dial(t))
		node.Stop(t)
		if strings.Contains(node.Log(), "HTTP: listening") || strings.Contains(node.Log(), "HTTPS: listening") {
			t.Error("it listened for HTTP")
		}
	})
}
