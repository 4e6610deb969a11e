package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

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
It needs room for one segment, and may be run again if it is interrupted.
Copies of replicated volumes are left as they are: nsqd mends them from a peer.`,
	define: flagless(salvage),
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
		if err := s.confirm(ctx, "This rewrites these files without the damage, except those in volumes/."); err != nil {
			return err
		}
		if report, err = s.survey(ctx, dir, "salvaging", datadir.Salvage); err != nil {
			return err
		}
	}
	if err := show(s, report, func(p *page) { drawReport(p, report, "DAMAGE REMOVED") }); err != nil || len(report.Unrepaired) == 0 {
		return err
	}
	return errors.New("copies of replicated volumes are still damaged; start nsqd, which mends them from a peer")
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
	if len(r.Copies) > 0 {
		p.gap()
		p.sayf("That includes the copies of %s: %s.", count(len(r.Copies), "replicated volume"), strings.Join(r.Copies, ", "))
	}
	if len(r.Damage)+len(r.Unrepaired) == 0 {
		p.gap()
		p.sayf("Found no damage.")
	}
	drawDamage(p, damage, r.Damage)
	drawDamage(p, "DAMAGE LEFT", r.Unrepaired)
}

func drawDamage(p *page, title string, damage []datadir.Damage) {
	if len(damage) > 0 {
		p.table("TOPIC", "FILE", title)
	}
	for _, d := range damage {
		p.row(d.Topic, d.File, d.Problem)
	}
}
