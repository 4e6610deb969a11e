package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/action"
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

var forgetCommand = command{
	name: "forget", arguments: "NODE", minArgs: 1, maxArgs: 1,
	summary: "stop waiting for a node that is gone for good",
	help: `Tells the cluster that a node will not come back. Commands no longer count it as
missing, and its copies are replaced now rather than after --replace-after. It asks
first. NODE is an address or an identity, as 'nsqctl status' and 'nsqctl volume
list' show them. To remove a live node, drain it.`,
	define: flagless(forget),
}

// A census is what the nodes say of their volumes.
type census struct {
	// reports leaves out the nodes that know nothing of volumes, and those that
	// gossip has lost: the volumes' own members tell what that has cost.
	reports fleet.Results[replication.Report]
	volumes []replication.Volume
}

func (s *session) censusOf(ctx context.Context, c cluster) census {
	reports := slices.DeleteFunc(fleet.Each(ctx, c.nodes, func(ctx context.Context, n fleet.Node) (replication.Report, error) {
		return s.client.Volumes(ctx, n.Address)
	}), func(r fleet.Result[replication.Report]) bool { return errors.Is(r.Err, fleet.ErrUnsupported) })
	return census{reports, fleet.SumVolumes(reports)}
}

func (s *session) takeCensus(ctx context.Context) (census, error) {
	c, err := s.discover(ctx, "")
	return s.censusOf(ctx, c), err
}

// trouble says why a volume is not whole.
func trouble(v replication.Volume) string {
	causes := []string{fmt.Sprintf("%d of %d copies are in step", v.InStep(), replication.Copies)}
	if v.Leader == "" {
		causes[0] = "it has no leader"
	}
	for _, m := range v.Members {
		if !m.InStep() {
			causes = append(causes, m.Address+" is "+strings.ReplaceAll(m.State, "_", " ")+when(m.Lag > 0, ", "+number(m.Lag)+" behind"))
		}
	}
	return strings.Join(causes, "; ") + when(v.Problem != "", "; "+v.Problem)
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
				p.sayf("%s: %s.", v.ID, trouble(v))
			}
		}
		p.sayf("%d of %s whole.", whole, count(len(found.volumes), "volume"))
	})
}

// obstacle returns a reason why not every volume is known to be whole, or nil.
func (found census) obstacle() error {
	for _, v := range found.volumes {
		if !v.Whole {
			return fmt.Errorf("volume %s: %s", v.ID, trouble(v))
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

func forget(ctx context.Context, s *session, args []string) error {
	c, err := s.discover(ctx, "")
	if err != nil {
		return err
	}
	found := s.censusOf(ctx, c)
	var nodes []fleet.Node
	for _, r := range found.reports {
		identity, _, _ := strings.Cut(r.Node.Member, "-")
		if args[0] != identity && args[0] != r.Node.Name {
			nodes = append(nodes, r.Node)
		} else if r.Err == nil {
			return fmt.Errorf("%s is running; stop it first, or see 'nsqctl help drain'", r.Node.Name)
		}
	}
	copies := 0
	for _, v := range found.volumes {
		if slices.ContainsFunc(v.Members, func(m replication.Member) bool { return m.Node == args[0] || m.Address == args[0] }) {
			copies++
		}
	}
	departed := slices.ContainsFunc(action.Departed(c.members, nil), func(f fleet.Failure) bool { return f.Node.Name == args[0] }) ||
		slices.ContainsFunc(c.members.Absent, func(a fleet.Absence) bool { return a.ID == args[0] })
	if copies == 0 && !departed {
		return fmt.Errorf("no volume has a member %q, and the cluster misses no such node; see 'nsqctl status'", args[0])
	}
	if err := s.confirm(ctx, "This gives up %s, and the messages that only it has.%s", args[0], when(copies > 0,
		fmt.Sprintf(" It is taken out of %s, and other nodes are filled in its place. If it comes back, it deletes its copies.", count(copies, "volume")))); err != nil {
		return err
	}
	if !slices.ContainsFunc(nodes, func(n fleet.Node) bool { return n.Address == s.address }) {
		_ = s.client.Forget(ctx, s.address, args[0]) // a lookupd that refuses hears it from the nodes
	}
	results := fleet.Each(ctx, nodes, func(ctx context.Context, n fleet.Node) (struct{}, error) {
		return struct{}{}, s.client.Forget(ctx, n.Address, args[0])
	})
	return conclude(s, results, func(p *page) {
		p.sayf("Told %s.%s", count(len(results.OK()), "node"), when(copies > 0, " 'nsqctl volume wait' returns when the copies are replaced."))
	})
}

// checkVolumes is doctor's look at replication.
func (d *diagnosis) checkVolumes(seed string, c cluster, found census) {
	for _, v := range found.volumes {
		switch {
		case v.Leader == "":
			d.add(problem, "no_leader", v.ID, "%s; its messages wait until two of its nodes are back, or see 'nsqctl help volume'", trouble(v))
		case !v.Whole:
			d.add(problem, "copies", v.ID, "%s", trouble(v))
		case v.Problem != "":
			d.add(note, "volume", v.ID, "%s", v.Problem)
		}
	}
	answers := found.reports.OK()
	i := slices.IndexFunc(answers, func(r fleet.Result[replication.Report]) bool { return r.Value.Replicating })
	if i < 0 && len(found.volumes) == 0 {
		return
	}
	if i >= 0 {
		for _, name := range answers[i].Value.Incapable {
			d.add(problem, "no_replicas", name, "it ignores the policy field replicas, and answers OK with one copy; upgrade it, and give it --join")
		}
		for _, id := range answers[i].Value.Homes {
			if !slices.ContainsFunc(found.volumes, func(v replication.Volume) bool { return v.ID == id }) {
				d.add(problem, "no_home", id, "a policy keeps topics in this volume, and no live node has a copy; start one that has, "+
					"or if all are gone for good, unset the policy's scope and set it again")
			}
		}
		if n := answers[i].Value.Holders; n < replication.Copies {
			d.add(problem, "few_holders", seed, "a policy asks for %d copies, and only %s can hold one", replication.Copies, count(n, "live node"))
		}
	}
	for _, m := range c.members.Members {
		if m.Role == "nsqlookupd" && m.State == "alive" && !slices.Contains(m.Capabilities, replication.Capability) {
			d.add(note, "slow_failover", m.HTTPAddress(), "this nsqlookupd answers lookups during a failover, so consumers may wait for their next poll; upgrade it")
		}
	}
	if c.members.Gossip && !c.members.Encrypted {
		d.add(note, "no_gossip_key", seed, "replicated messages cross the network in the clear, and whoever reaches a gossip port is a member; "+
			"give every daemon a --gossip-key-file")
	}
}
