package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/apps/internal/diagnosis"
	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/apps/internal/tool"
	"github.com/millrace/millrace/pkg/replication"
)

// volumePoll is the time between looks at volumes that are not whole.
const volumePoll = 200 * time.Millisecond

var volumeCommand = command{
	name: "volume", arguments: "list | wait | recover VOLUME", minArgs: 1, maxArgs: 2,
	summary: "show the replicated volumes, wait for their copies, or recover one",
	help: `list shows each volume's leader, and the state and lag of its copies.

wait returns when every volume has a leader, and all three copies in step. Run it
before stopping the next node.

recover is for a volume that has lost two of its three copies for good. It makes
the last copy a new volume, which lacks whatever had not reached that copy, and
is the home of the same topics. It asks first.

  nsqctl volume wait --max-wait=10m`,
	define: func(f *flag.FlagSet) body {
		maxWait := new(time.Duration)
		tool.DurationVar(f, maxWait, "max-wait", 0, "time after which wait fails; 0 means never")
		return func(ctx context.Context, s *session, args []string) error {
			switch verb := args[0]; {
			case *maxWait < 0 || *maxWait > 0 && verb != "wait":
				return usagef("--max-wait takes a positive duration, and goes only with wait")
			case verb == "list" && len(args) == 1:
				return s.listVolumes(ctx)
			case verb == "wait" && len(args) == 1:
				return s.awaitVolumes(ctx, *maxWait)
			case verb == "recover" && len(args) == 2:
				return s.recoverVolume(ctx, args[1])
			}
			return usagef("want list, wait, or recover VOLUME")
		}
	},
}

// A census is what the nodes say of their volumes.
type census struct {
	// reports leaves out the nodes that know nothing of volumes, and those that
	// gossip has lost: the volumes' own members tell what that has cost.
	reports fleet.Results[replication.Report]
	volumes []replication.Volume
}

func (s *session) takeCensus(ctx context.Context) (census, error) {
	c, err := s.discover(ctx, "")
	reports := slices.DeleteFunc(fleet.Each(ctx, c.nodes, func(ctx context.Context, n fleet.Node) (replication.Report, error) {
		return s.client.Volumes(ctx, n.Address)
	}), func(r fleet.Result[replication.Report]) bool { return errors.Is(r.Err, fleet.ErrUnsupported) })
	return census{reports, fleet.SumVolumes(reports)}, err
}

func (s *session) listVolumes(ctx context.Context) error {
	found, err := s.takeCensus(ctx)
	if err != nil {
		return err
	}
	if err := found.show(s); err != nil {
		return err
	}
	return s.judge(len(found.reports), found.reports.Failures())
}

func (found census) show(s *session) error {
	return show(s, struct {
		Complete bool                 `json:"complete"`
		Volumes  []replication.Volume `json:"volumes"`
	}{len(found.reports.Failures()) == 0, found.volumes}, func(p *page) {
		if len(found.volumes) == 0 {
			p.sayf("There is no replicated volume.")
			return
		}
		p.table("VOLUME", "NODE", "IDENTITY", "ROLE", "STATE", "LAG", "AWAY")
		for _, v := range found.volumes {
			for _, m := range v.Members {
				role := cmp.Or(when(m.Address == v.Leader && m.InStep(), "leader"), when(m.Voter, "follower"), "learner")
				p.row(v.ID, m.Address, m.Node, role, m.State, when(v.Exact, number(m.Lag)), when(m.Away > 0, span(m.Away)))
			}
		}
		p.gap()
		whole := 0
		for _, v := range found.volumes {
			if v.Whole {
				whole++
			} else {
				p.sayf("%s: %s.", v.ID, diagnosis.VolumeTrouble(v))
			}
		}
		p.sayf("%d of %s whole.", whole, count(len(found.volumes), "volume"))
	})
}

// obstacle returns a reason why not every volume is known to be whole, or nil.
func (found census) obstacle() error {
	for _, v := range found.volumes {
		if !v.Whole {
			return fmt.Errorf("volume %s: %s", v.ID, diagnosis.VolumeTrouble(v))
		}
	}
	// A leader may not have noticed yet that this node has stopped.
	if failures := found.reports.Failures(); len(failures) > 0 {
		return failures[0]
	}
	return nil
}

func (s *session) awaitVolumes(ctx context.Context, maxWait time.Duration) error {
	start := time.Now()
	said := start
	for {
		found, err := s.takeCensus(ctx)
		if err == nil && len(found.reports) == 0 {
			err = errors.New("no nsqd that can replicate is listed")
		}
		if err = cmp.Or(err, found.obstacle()); err == nil {
			return found.show(s)
		}
		if time.Since(said) >= progressInterval {
			said = time.Now()
			s.notef("waiting for %v (%s)", err, span(time.Since(start)))
		}
		if maxWait > 0 && time.Since(start) >= maxWait || !tool.Sleep(ctx, volumePoll) {
			return fmt.Errorf("gave up after %s: %w", span(time.Since(start)), err)
		}
	}
}

func (s *session) recoverVolume(ctx context.Context, id string) error {
	found, err := s.takeCensus(ctx)
	if err != nil {
		return err
	}
	var survivors fleet.Results[replication.Copy]
	for _, r := range found.reports.OK() {
		if i := slices.IndexFunc(r.Value.Copies, func(c replication.Copy) bool { return c.Volume == id }); i >= 0 {
			survivors = append(survivors, fleet.Result[replication.Copy]{Node: r.Node, Value: r.Value.Copies[i]})
		}
	}
	if len(survivors) == 0 {
		return fmt.Errorf("no node that answered has a copy of the volume %q; see 'nsqctl volume list'", id)
	}
	if i := slices.IndexFunc(found.volumes, func(v replication.Volume) bool { return v.ID == id }); i >= 0 && found.volumes[i].Leader != "" {
		return fmt.Errorf("the volume is led by %s, and needs no recovery", found.volumes[i].Leader)
	}
	best := slices.MaxFunc(survivors, func(a, b fleet.Result[replication.Copy]) int { return cmp.Compare(a.Value.Applied, b.Value.Applied) })
	if err := s.confirm(ctx, "This makes the copy on %s, which has applied %d entries, a new volume. Messages that got OK but had not reached "+
		"that copy are lost, and some that were finished may come again. If either of the other nodes can be brought back with its data, "+
		"do that instead: it loses nothing.", best.Node.Name, best.Value.Applied); err != nil {
		return err
	}
	done, err := s.patient().RecoverVolume(ctx, best.Node.Address, id)
	if err != nil {
		return fmt.Errorf("%s: %w", best.Node.Name, err)
	}
	return show(s, done, func(p *page) {
		p.sayf("%s has made its copy the volume %s, with the entries up to %d.", best.Node.Name, done.Volume, done.Index)
		if done.LastHeard.IsZero() {
			p.sayf("It has not heard from a leader since it started, so it can't say from when messages may be lost.")
		} else {
			p.sayf("Messages that were published after %s may be lost, and earlier ones if the copy was behind.", done.LastHeard.UTC().Format(time.RFC3339))
		}
		if done.Damaged {
			p.sayf("The copy was damaged, so earlier ones may be lost too; see that node's log.")
		}
	})
}
