package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/datadir"
)

var inspectCommand = command{
	name: "inspect", arguments: "DIR", minArgs: 1, maxArgs: 1, offline: true,
	summary: "list the topics and channels that it holds",
	help: `Describes a stopped nsqd's --data-path as its next start would find it. It is
quick, and changes nothing. Only 'verify' finds all damage.`,
	define: flagless(func(ctx context.Context, s *session, args []string) error {
		return s.examine(ctx, args[0], "inspecting", datadir.Inspect)
	}),
}

var verifyCommand = command{
	name: "verify", arguments: "DIR", minArgs: 1, maxArgs: 1, offline: true,
	summary: "check every byte of it",
	help: `Checks every checksum in a stopped nsqd's --data-path, and changes nothing.
Damage makes the exit status 1. What a crash leaves behind is not damage.`,
	define: flagless(func(ctx context.Context, s *session, args []string) error {
		return s.examine(ctx, args[0], "verifying", datadir.Verify)
	}),
}

var salvageCommand = command{
	name: "salvage", arguments: "DIR", minArgs: 1, maxArgs: 1, offline: true,
	summary: "rewrite its damaged files without the damage",
	help: `Verifies a stopped nsqd's --data-path and, after asking, rewrites the files that
are damaged. Sound messages keep their ids, and the damaged bytes are kept aside.
It needs room for one segment, and may be run again if it is interrupted.`,
	define: flagless(salvage),
}

var exportCommand = command{
	name: "export", arguments: "DIR", minArgs: 1, maxArgs: 1, offline: true,
	summary: "write its messages in stock NSQ's format",
	help: `Writes a stopped nsqd's topics, channels and unfinished messages so that NSQ 1.3.0
can start on them, and reports what that format cannot hold. Without --to it asks
first, converts DIR itself, and sets Millrace's files aside in it.

  nsqctl export --to=/var/lib/nsq /var/lib/millrace`,
	define: func(f *flag.FlagSet) body {
		to := f.String("to", "", "new or empty `directory` for NSQ's files; DIR is then left as it is")
		return func(ctx context.Context, s *session, args []string) error { return export(ctx, s, args[0], *to) }
	},
}

type survey func(ctx context.Context, dir string) (datadir.Report, error)

func (s *session) survey(ctx context.Context, dir, doing string, run survey) (datadir.Report, error) {
	defer s.progress(ctx, saying(doing+" "+dir))()
	report, err := run(ctx, dir)
	return report, advise(err)
}

// advise adds what to do about a directory that is in use.
func advise(err error) error {
	if errors.Is(err, datadir.ErrInUse) {
		return fmt.Errorf("%w; stop its nsqd first", err)
	}
	return err
}

func (s *session) examine(ctx context.Context, dir, doing string, run survey) error {
	report, err := s.survey(ctx, dir, doing, run)
	if err != nil {
		return err
	}
	if err := show(s, report, func(p *page) { drawReport(p, report, "DAMAGE") }); err != nil || len(report.Damage) == 0 {
		return err
	}
	return fmt.Errorf("%s has %s; see 'nsqctl help salvage'", dir, count(len(report.Damage), "flaw"))
}

func salvage(ctx context.Context, s *session, args []string) error {
	dir := args[0]
	report, err := s.survey(ctx, dir, "verifying", datadir.Verify)
	if err != nil {
		return err
	}
	if len(report.Damage) > 0 {
		if !s.yes {
			for _, d := range report.Damage {
				s.notef("%s: %s", d.File, d.Problem)
			}
		}
		if err := s.confirm(ctx, "This rewrites these files without the damage."); err != nil {
			return err
		}
		if report, err = s.survey(ctx, dir, "salvaging", datadir.Salvage); err != nil {
			return err
		}
	}
	return show(s, report, func(p *page) { drawReport(p, report, "DAMAGE REMOVED") })
}

func drawReport(p *page, r datadir.Report, damage string) {
	p.table("TOPIC/CHANNEL", "DEPTH", "DEFERRED", "STAGED", "SEQUENCES", "SEGMENTS", "DISK", "STATE")
	for _, t := range r.Topics {
		p.row(t.Name, number(t.Depth), "", number(t.Staged), when(t.LastSeq > 0, fmt.Sprintf("%d-%d", t.FirstSeq, t.LastSeq)),
			number(t.Segments), size(t.Bytes), when(t.Paused, "paused"))
		for _, c := range t.Channels {
			p.row(t.Name+"/"+c.Name, number(c.Depth), number(c.Deferred), "", "", "", "", when(c.Paused, "paused"))
		}
	}
	if len(r.Aside) > 0 {
		p.table("DAMAGED BYTES KEPT IN")
	}
	for _, file := range r.Aside {
		p.row(file)
	}
	if len(r.Damage) == 0 {
		p.gap()
		p.sayf("Found no damage.")
		return
	}
	p.table("TOPIC", "FILE", damage)
	for _, d := range r.Damage {
		p.row(d.Topic, d.File, d.Problem)
	}
}

func export(ctx context.Context, s *session, dir, to string) error {
	if to == "" {
		if err := s.confirm(ctx, "This converts %s to stock NSQ's format, and sets Millrace's files aside in it.", dir); err != nil {
			return err
		}
	}
	var done, total atomic.Int64
	stop := s.progress(ctx, func(context.Context) string {
		return fmt.Sprintf("exported %d of %s", done.Load(), count(total.Load(), "message"))
	})
	result, err := datadir.Export(ctx, dir, datadir.ExportOptions{To: to, Progress: func(n, of int64) {
		total.Store(of)
		done.Store(n)
	}})
	stop()
	if err != nil {
		return advise(err)
	}
	result.Warnings = list(result.Warnings)
	return show(s, result, func(p *page) {
		p.sayf("Exported %s (%s) in %s and %s.", count(result.Messages, "message"), size(result.Bytes),
			count(result.Topics, "topic"), count(result.Channels, "channel"))
		if result.SetAside != "" {
			p.sayf("Millrace's files are now in %s.", result.SetAside)
		}
		if len(result.Warnings) > 0 {
			p.table("WHAT NSQ'S FORMAT CANNOT HOLD")
		}
		for _, warning := range result.Warnings {
			p.row(warning)
		}
	})
}
