package daemon

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
)

// service runs until it is stopped, and then returns err.
type service struct {
	err     error
	reloads []error
}

func (s *service) Run(ctx context.Context) error {
	<-ctx.Done()
	return s.err
}

func (s *service) Reload() (err error) {
	err, s.reloads = s.reloads[0], s.reloads[1:]
	return err
}

// run runs a program on which the given signals are already pending.
func run(s *service, startErr error, args []string, pending ...os.Signal) (status int, stdout, stderr string) {
	signals := make(chan os.Signal, len(pending))
	for _, sig := range pending {
		signals <- sig
	}
	var out, log strings.Builder
	status = New("testd").run(args, &out, &log, signals, func(Log) (Service, error) { return s, startErr })
	return status, out.String(), log.String()
}

func TestFailuresTakeOneLine(t *testing.T) {
	for _, tc := range []struct {
		args     string
		startErr error
		status   int
		want     string
	}{
		{"--log-levl=debug", nil, 2, "the nearest is --log-level"},
		{"--log-level=loud", nil, 2, "want one of debug"},
		{"--config=missing.cfg", nil, 1, "FATAL: config file: open missing.cfg"},
		{"--log-prefix=here:", errors.Join(errors.New("one"), errors.New("two")), 1, `FATAL: one\ntwo`},
		{"--log-format=json", errors.New("taken"), 1, `"level":"FATAL","msg":"taken","program":"testd"`},
	} {
		status, _, log := run(nil, tc.startErr, strings.Fields(tc.args))
		if status != tc.status || !strings.Contains(log, tc.want) || strings.Count(log, "\n") != 1 {
			t.Errorf("%s: status %d, logged %q", tc.args, status, log)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	if status, _, help := run(nil, nil, []string{"-h"}); status != 0 || !strings.Contains(help, "--log-level") {
		t.Errorf("help: %d, %q", status, help)
	}
	if status, out, _ := run(nil, nil, []string{"--version", "--config=missing.cfg"}); status != 0 || !strings.HasPrefix(out, "testd v1.3.0 (built w/go") {
		t.Errorf("version: %d, %q", status, out)
	}
}

func TestSignals(t *testing.T) {
	for _, stop := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		s := &service{reloads: []error{errors.New("bad token"), nil}}
		status, _, log := run(s, nil, nil, syscall.SIGHUP, syscall.SIGHUP, stop, stop)
		if status != 0 || len(s.reloads) != 0 || !strings.Contains(log, "bad token") || !strings.HasSuffix(log, "INFO: stopped\n") {
			t.Errorf("%v: status %d, logged %q", stop, status, log)
		}
	}
	if status, _, log := run(&service{err: errors.New("not saved")}, nil, nil, syscall.SIGTERM); status != 1 || !strings.Contains(log, "FATAL: not saved") {
		t.Errorf("a failed stop: status %d, logged %q", status, log)
	}
}
