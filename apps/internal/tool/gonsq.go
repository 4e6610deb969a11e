package tool

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"strings"

	"github.com/nsqio/go-nsq"

	"github.com/millrace/millrace/pkg/version"
)

// configFlag defines a repeatable flag that sets go-nsq's options.
func (p *Program) configFlag(name string) *nsq.Config {
	config := nsq.NewConfig()
	config.MaxAttempts = 0                                       // go-nsq's own default throws a message away after 5 tries
	config.TlsConfig = &tls.Config{MinVersion: tls.VersionTLS12} // and its own is TLS 1.0 to 1.2
	p.Flags.Var(&nsq.ConfigFlag{Config: config}, name, "a go-nsq option, as `key,value`, or as key alone for true; repeatable")
	return config
}

// identified returns a copy of config with the tool's own user agent.
func (p *Program) identified(config *nsq.Config) *nsq.Config {
	c := *config
	c.UserAgent = fmt.Sprintf("%s/%s go-nsq/%s", p.name, version.NSQ, nsq.VERSION)
	return &c
}

// clientLog passes go-nsq's lines to slog. Its running commentary is debug.
type clientLog struct{ *slog.Logger }

func (l clientLog) Output(_ int, line string) error {
	tag, text, _ := strings.Cut(line, " ")
	level := slog.LevelDebug
	switch {
	case tag == nsq.LogLevelError.String():
		level = slog.LevelError
	case tag == nsq.LogLevelWarning.String() && !routine(text):
		level = slog.LevelWarn
	}
	l.Log(context.Background(), level, strings.TrimSpace(text))
	return nil
}

// routine reports whether a warning is one that every clean stop causes.
func routine(text string) bool {
	return strings.HasSuffix(text, "connections left alive") || strings.HasSuffix(text, "outstanding messages")
}

// A Sink is the nsqds that a tool publishes to.
type Sink struct {
	Addresses List

	program *Program
	flag    string
	config  *nsq.Config
}

// SinkFlags defines --producer-opt, and the flag that gives the addresses.
func (p *Program) SinkFlags(flag, usage string) *Sink {
	s := &Sink{program: p, flag: flag, config: p.configFlag("producer-opt")}
	p.Flags.Var(&s.Addresses, flag, usage)
	return s
}

// Producers are in the order of their sink's addresses.
type Producers []*nsq.Producer

// Open returns a producer for each address. They connect on first use.
func (s *Sink) Open() (Producers, error) {
	if len(s.Addresses) == 0 {
		return nil, fmt.Errorf("--%s is required", s.flag)
	}
	var producers Producers
	for _, addr := range s.Addresses {
		producer, err := nsq.NewProducer(addr, s.program.identified(s.config))
		if err != nil {
			return nil, fmt.Errorf("--producer-opt: %w", err)
		}
		producer.SetLogger(clientLog{s.program.Log}, nsq.LogLevelInfo)
		producers = append(producers, producer)
	}
	return producers, nil
}

// Stop hangs up, and returns once every publish has had its answer or error.
func (ps Producers) Stop() {
	for _, p := range ps {
		p.Stop()
	}
}
