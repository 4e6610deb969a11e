// Package daemon is the main function that nsqd, nsqlookupd and nsqadmin share:
// flags, config file, logging, signals and exit status.
//
// The status is 0 after --help, --version or a clean stop, 2 for a bad command
// line, and 1 for any other failure, which is reported in one line.
package daemon

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/millrace/millrace/apps/internal/config"
	"github.com/millrace/millrace/apps/internal/logging"
	"github.com/millrace/millrace/pkg/loglevel"
	"github.com/millrace/millrace/pkg/version"
)

// A Service is a daemon that has bound its ports.
type Service interface {
	// Run serves until ctx is done, and returns once it has stopped.
	Run(ctx context.Context) error
	// Reload reads tokens, certificates and keys again, while Run runs.
	Reload() error
}

// Log is the logging that the command line asked for.
type Log struct {
	Logger *slog.Logger
	Level  *slog.LevelVar
	Prefix string
	Format string
}

// A Program is a daemon's command line. Define its own settings on Settings,
// then call Main.
type Program struct {
	Settings *config.Set

	name        string
	log         Log
	level       slog.Level
	showVersion bool
}

// New returns a program with the flags that every daemon has.
func New(name string) *Program {
	s := config.New(name)
	p := &Program{Settings: s, name: name, log: Log{Level: new(slog.LevelVar), Prefix: "[" + name + "] ", Format: "text"}}
	s.Bool(&p.showVersion, "version", "print the version and exit").Key = ""
	s.Bool(new(bool), "verbose", "no effect; use --log-level").Key = ""
	config.Func(s, &p.level, "log-level", "least severe `level` to log: debug, info, warn, error or fatal", loglevel.Parse, loglevel.Name)
	s.String(&p.log.Prefix, "log-prefix", "text at the start of each log line")
	s.Choice(&p.log.Format, "log-format", "form of the log lines", "text", "json")
	return p
}

// Main reads the settings, calls start, and runs the service until SIGINT or
// SIGTERM, reloading it on SIGHUP. Then it exits.
func (p *Program) Main(start func(Log) (Service, error)) {
	// Whoever sees a port open may signal at once, so this comes first. A few
	// slots keep a stop from being lost behind reloads.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // losing the log's reader is no reason to die
	os.Exit(p.run(os.Args[1:], os.Stdout, os.Stderr, signals, start))
}

func (p *Program) run(args []string, stdout, stderr io.Writer, signals <-chan os.Signal, start func(Log) (Service, error)) (status int) {
	switch err := p.Settings.ParseFlags(args); {
	case errors.Is(err, flag.ErrHelp):
		p.Settings.WriteHelp(stderr)
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "%s: %v\n", p.name, err)
		return 2
	case p.showVersion:
		fmt.Fprintln(stdout, version.Daemon(p.name))
		return 0
	}

	err := p.Settings.ReadFile()
	p.openLog(stderr)
	if err == nil {
		err = p.serve(signals, start)
	}
	if err != nil {
		p.log.Logger.Log(context.Background(), loglevel.Fatal, err.Error())
		return 1
	}
	return 0
}

func (p *Program) openLog(w io.Writer) {
	p.log.Level.Set(p.level)
	if p.log.Format == "json" {
		p.log.Logger = logging.JSON(w, p.name, p.log.Level)
	} else {
		p.log.Logger = logging.Text(w, p.log.Prefix, p.log.Level)
	}
}

func (p *Program) serve(signals <-chan os.Signal, start func(Log) (Service, error)) error {
	logger := p.log.Logger
	for _, warning := range p.Settings.Warnings() {
		logger.Warn(warning)
	}
	service, err := start(p.log)
	if err != nil {
		return p.Settings.Locate(err)
	}
	logger.Info(version.Daemon(p.name), "millrace", version.Millrace)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- service.Run(ctx) }()
	for {
		select {
		case err := <-done:
			if err != nil {
				return p.Settings.Locate(err)
			}
			logger.Info("stopped")
			return nil
		case sig := <-signals:
			if sig != syscall.SIGHUP {
				logger.Info("stopping", "signal", sig.String())
				stop()
			} else if err := service.Reload(); err != nil {
				logger.Error("reload failed; what could not be read stays as it was", "error", err)
			} else {
				logger.Info("reloaded")
			}
		}
	}
}
