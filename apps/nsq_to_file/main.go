// Nsq_to_file archives the messages of topics in files. Its flags are described
// in docs/tools.md.
//
// Invariants: a message is finished only once its bytes, and its file's name,
// are on the disk; and no file is ever overwritten.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/protocol"
)

const about = `Writes each message of one or more topics to a file, followed by a newline, and
finishes it once it is on the disk. SIGHUP closes the files.

  nsq_to_file --lookupd-http-address=localhost:4161 --topic=orders --output-dir=/var/archive --gzip`

const defaultRefresh = time.Minute

type archiver struct {
	program      *tool.Program
	source       *tool.Source
	timeouts     *tool.Timeouts
	layout       layout
	topics       tool.List
	pattern      string
	refresh      time.Duration
	channel      string
	syncInterval time.Duration
	skipEmpty    bool
}

func main() {
	p := tool.New("nsq_to_file", about)
	p.RefuseArguments = true
	p.LogFlags()
	a := &archiver{program: p, source: p.SourceFlags(), timeouts: p.TimeoutFlags(fleet.DefaultRequestTimeout)}
	f, l := p.Flags, &a.layout
	f.Var(&a.topics, "topic", "`name` of a topic to archive; repeatable")
	f.StringVar(&a.pattern, "topic-pattern", "", "archive only topics that this `regexp` matches; with no --topic, all that the lookupds list")
	tool.DurationVar(f, &a.refresh, "topic-refresh", defaultRefresh, "time between looks for new topics")
	f.StringVar(&a.channel, "channel", "nsq_to_file", "`name` of the channel to consume")
	tool.DurationVar(f, &a.syncInterval, "sync-interval", 30*time.Second, "longest time between fsyncs")
	f.BoolVar(&a.skipEmpty, "skip-empty-files", false, "open a file only when there is a message for it")
	f.StringVar(&l.outputDir, "output-dir", "/tmp", "`directory` for the files")
	f.StringVar(&l.workDir, "work-dir", "", "`directory` for files until they are closed, on the same file system (default --output-dir)")
	f.StringVar(&l.format, "filename-format", "<TOPIC>.<HOST><REV>.<DATETIME>.log", "`name` of a file; may also hold <PID> and directories")
	f.StringVar(&l.datetime, "datetime-format", "%Y-%m-%d_%H", "strftime `format` of <DATETIME>, in local time")
	f.StringVar(&l.host, "host-identifier", "", "`text` of <HOST>; may hold <SHORT_HOST> and <HOSTNAME> (default <SHORT_HOST>)")
	f.BoolVar(&l.gzip, "gzip", false, "compress the files")
	f.IntVar(&l.gzipLevel, "gzip-level", 6, "from 1, the fastest, to 9, the smallest")
	f.Int64Var(&l.rotateSize, "rotate-size", 0, "start a new file after this many uncompressed `bytes`; 0 for never")
	tool.DurationVar(f, &l.rotateInterval, "rotate-interval", 0, "start a new file after this long; 0 for never")
	signal.Ignore(syscall.SIGHUP) // until there are files to close
	p.Main(a.run)
}

func (a *archiver) check() error {
	switch level := a.layout.gzipLevel; {
	case len(a.topics) == 0 && a.pattern == "":
		return errors.New("--topic or --topic-pattern is required")
	case len(a.topics) == 0 && len(a.source.Lookupds) == 0:
		return errors.New("--topic-pattern needs --lookupd-http-address or --topic")
	case level < gzip.BestSpeed || level > gzip.BestCompression:
		return fmt.Errorf("--gzip-level must be from 1 to 9, not %d", level)
	case len(a.topics) > 0 && !slices.ContainsFunc(a.topics, protocol.ValidName):
		return tool.Names("topic", a.topics...)
	}
	log := a.program.Log
	for _, topic := range a.topics {
		if !protocol.ValidName(topic) {
			log.Warn("ignoring a --topic that is not a name", "topic", topic)
		}
	}
	if a.refresh <= 0 {
		log.Warn(fmt.Sprintf("--topic-refresh is %v: using %v", a.refresh, defaultRefresh))
		a.refresh = defaultRefresh
	}
	tool.ZeroIfNegative(log, "rotate-size", &a.layout.rotateSize)
	tool.ZeroIfNegative(log, "rotate-interval", &a.layout.rotateInterval)
	return cmp.Or(
		tool.Names("channel", a.channel),
		a.source.Check(),
		a.timeouts.Check(),
		tool.Positive("sync-interval", a.syncInterval),
	)
}

func (a *archiver) run(ctx context.Context) error {
	if err := a.check(); err != nil {
		return err
	}
	pattern, err := regexp.Compile(a.pattern)
	if err != nil {
		return fmt.Errorf("--topic-pattern: %w", err)
	}
	if len(a.topics) > 0 && !slices.ContainsFunc(a.topics, pattern.MatchString) {
		return errors.New("--topic-pattern matches no --topic")
	}
	hostname, err := os.Hostname()
	if err != nil {
		return fmt.Errorf("find the host's name: %w", err)
	}
	a.layout.outputDir = filepath.Clean(a.layout.outputDir)
	a.layout.workDir = filepath.Clean(cmp.Or(a.layout.workDir, a.layout.outputDir))
	if err := a.layout.resolve(hostname, os.Getpid()); err != nil {
		return err
	}
	a.source.LimitLookups(*a.timeouts)

	group, ctx := errgroup.WithContext(ctx)
	started := make(map[string]bool)
	start := func(topics []string) {
		for _, topic := range topics {
			if !started[topic] && protocol.ValidName(topic) && pattern.MatchString(topic) {
				started[topic] = true
				group.Go(func() error { return a.archive(ctx, topic) })
			}
		}
	}
	if len(a.topics) > 0 {
		start(a.topics)
	} else {
		a.discover(ctx, start)
	}
	return group.Wait()
}

// discover reports the topics of each lookupd that answers, now and at every
// refresh, until ctx ends.
func (a *archiver) discover(ctx context.Context, found func(topics []string)) {
	client := a.program.Fleet(*a.timeouts)
	defer client.Close()
	list := func(ctx context.Context, lookupd fleet.Node) ([]string, error) {
		return client.Topics(ctx, lookupd.Address)
	}
	for ctx.Err() == nil {
		for _, r := range fleet.Each(ctx, fleet.At(a.source.Lookupds...), list) {
			if r.Err != nil && ctx.Err() == nil {
				a.program.Log.Warn("cannot list topics", "lookupd", r.Node.Name, "error", r.Err)
			}
			found(r.Value)
		}
		tool.Sleep(ctx, a.refresh)
	}
}
