package main

import (
	"context"
	"flag"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/nsqd/datadir"
)

var exportCommand = command{
	name: "export", arguments: "DIR", minArgs: 1, maxArgs: 1, offline: true,
	summary: "write its messages in stock NSQ's format",
	help: `Writes a stopped nsqd's topics, channels and unfinished messages so that NSQ 1.3.0
can start on them, and reports what that format cannot hold. Without --to it
reports that first and asks, then converts DIR itself, and sets Millrace's files
aside in it.

Every copy of a replicated volume is exported. When you export all of a cluster's
nodes, give each --own-volumes, or NSQ gets those messages three times.

  nsqctl export --to=/var/lib/nsq /var/lib/millrace`,
	define: func(f *flag.FlagSet) body {
		to := f.String("to", "", "new or empty `directory` for NSQ's files; DIR is then left as it is")
		own := f.Bool("own-volumes", false, "leave out the copies of replicated volumes that other nodes have founded")
		return func(ctx context.Context, s *session, args []string) error {
			return export(ctx, s, args[0], datadir.ExportOptions{To: *to, OwnVolumes: *own})
		}
	},
}

func export(ctx context.Context, s *session, dir string, o datadir.ExportOptions) error {
	if o.To == "" && !s.yes {
		rehearsal := o
		rehearsal.DryRun = true
		foreseen, err := runExport(ctx, s, "checked", dir, rehearsal)
		if err != nil {
			return err
		}
		s.warn(foreseen.Warnings)
		if err := s.confirm(ctx, "This converts %s, with its %s, to stock NSQ's format, and sets Millrace's files aside in it.",
			dir, count(foreseen.Messages, "message")); err != nil {
			return err
		}
	}
	result, err := runExport(ctx, s, "exported", dir, o)
	if err != nil {
		return err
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

func runExport(ctx context.Context, s *session, verb, dir string, o datadir.ExportOptions) (datadir.Exported, error) {
	var done, total atomic.Int64
	defer s.progress(ctx, func(context.Context) string {
		return fmt.Sprintf("%s %d of %s", verb, done.Load(), count(total.Load(), "message"))
	})()
	o.Progress = func(n, of int64) {
		total.Store(of)
		done.Store(n)
	}
	result, err := datadir.Export(ctx, dir, o)
	return result, advise(err)
}
