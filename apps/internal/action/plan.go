// Package action makes the changes that nsqctl and nsqadmin offer. An action is
// first planned, which changes nothing, and then carried out against that plan.
//
// Invariants:
//   - A plan, and a result, has a row for every node, the missing ones included.
//   - [Cluster.Apply] does nothing if a node has gone or come since the plan, or would lose more.
//   - Messages that arrive after a plan are spared by the node itself. Where it can't do
//     that, they are lost only under a plan that says so.
//   - Each node acts on what it stores or leads, so no message is counted twice.
//   - A row is Done only if something changed.
package action

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/replication"
)

// A Cluster is where actions run.
type Cluster struct {
	Client *fleet.Client
	// Roster lists the daemons afresh. Given a node's name, it leaves out the other nodes.
	Roster func(ctx context.Context, only string) (Roster, error)
	// WorkTimeout limits a request whose work grows with a backlog.
	WorkTimeout time.Duration
}

// A Status says what an action will do, or did, on one daemon.
type Status string

// The statuses.
const (
	Ready     Status = "ready" // only in a plan
	Done      Status = "done"  // only in a result
	Unchanged Status = "unchanged"
	Absent    Status = "absent"  // it does not have the topic or channel
	Missing   Status = "missing" // it could not be asked
	Failed    Status = "failed"
)

// A Step is one daemon's share of a plan.
type Step struct {
	Node    string `json:"node"`
	Lookupd bool   `json:"lookupd,omitempty"`
	Status  Status `json:"status"`
	Detail  string `json:"detail,omitempty"`
	// Loses counts the unfinished messages, or dead letters, that go for good.
	Loses int64 `json:"loses"`
	// Moves counts the dead letters that are redriven, or the most that a seek replays.
	Moves int64 `json:"moves,omitempty"`
	// Bound keeps the node to the messages that were counted. Older nodes give none.
	Bound string `json:"bound,omitempty"`
	// Seen changes when a message arrives.
	Seen string `json:"seen,omitempty"`

	address string
	gossips bool // so a policy reaches it later, if not now
	err     error
	// coverage is of a cancel, which must reach every replicated volume.
	coverage replication.Coverage
}

// A Plan is what a request would do. It survives a trip through JSON.
type Plan struct {
	Request
	Summary  string   `json:"summary"`
	Warnings []string `json:"warnings,omitempty"`
	// Risky says that an operator must agree to it first.
	Risky bool   `json:"risky"`
	Steps []Step `json:"steps"`
	Edits []Edit `json:"edits,omitempty"`

	// Found says that some node has the topic.
	Found bool `json:"-"`

	keepers []fleet.Node // where Edits are written
	repeat  []Edit       // changes nothing, but has the nodes confirm that the policy is on disk
}

// A procedure is how one verb is planned and carried out.
type procedure struct {
	// look returns a node's step, without its name.
	look func(context.Context, *planner, *site) (Step, error)
	// describe completes a plan that has its steps.
	describe func(context.Context, *planner) error
	// do carries out a step that is ready; with an error, its outcome is void. A verb that only writes policies has none.
	do func(context.Context, *runner, Step) (Outcome, error)
}

func procedureOf(v Verb) procedure {
	switch v {
	case Create:
		return procedure{lookCreate, describeCreate, doCreate}
	case Delete, Tombstone:
		return procedure{lookDelete, describeDelete, doDelete}
	case Pause:
		return procedure{lookPause, describePause, doPause}
	case Unpause:
		return procedure{lookUnpause, describeUnpause, doUnpause}
	case Empty:
		return procedure{lookEmpty, describeEmpty, doEmpty}
	case Trim:
		return procedure{lookTrim, describeTrim, doTrim}
	case Seek:
		return procedure{lookSeek, describeSeek, doSeek}
	case Redrive, Discard:
		return procedure{lookRedrive, describeRedrive, doRedrive}
	case Cancel, Erase:
		return procedure{lookCancel, describeCancel, doCancel}
	case SetPolicy, DeletePolicy:
		return procedure{look: lookPolicy, describe: describePolicy}
	case ApplyPolicies:
		return procedure{look: lookApply, describe: describeApply}
	}
	return procedure{}
}

// A site is a node that has answered.
type site struct {
	fleet.Node
	stats    fleet.Stats
	topic    fleet.Topic
	channel  fleet.Channel
	hasTopic bool
	has      bool            // it has the request's topic or channel
	policies *fleet.Policies // nil on stock NSQ, and where the verb needs none
	bound    string          // of an earlier plan, to count within
}

func (s *site) stock() bool { return s.stats.MillraceVersion == "" }

// A planner makes one plan.
type planner struct {
	Cluster
	Plan
	roster   Roster
	sites    []*site
	lookupds fleet.Results[fleet.Info]
}

// Plan says what a request would do. It fails if the request is at fault, or no
// daemon can say which nodes there are.
func (c Cluster) Plan(ctx context.Context, r Request) (Plan, error) { return c.plan(ctx, r, nil) }

// plan keeps a row for each of the earlier steps, and counts within their bounds.
func (c Cluster) plan(ctx context.Context, r Request, earlier []Step) (Plan, error) {
	if err := r.check(); err != nil {
		return Plan{}, err
	}
	roster, err := c.Roster(ctx, r.Node)
	if err != nil {
		return Plan{}, err
	}
	p := &planner{Cluster: c, Plan: Plan{Request: r, Risky: r.Verb.destroys(), Steps: []Step{}}, roster: roster}
	surveyed := fleet.Each(ctx, roster.Nodes, p.survey)
	for _, s := range surveyed.OK() {
		s.Value.bound = stepOf(earlier, s.Node.Name).Bound
		p.sites, p.Found = append(p.sites, s.Value), p.Found || s.Value.hasTopic
	}
	if r.Verb == Create || r.Verb.deletes() {
		p.lookupds = c.withoutNSQDs(ctx, roster.Lookupds)
	}
	verb := procedureOf(r.Verb)
	look := func(ctx context.Context, n fleet.Node) (Step, error) {
		s := surveyed[slices.IndexFunc(surveyed, func(s fleet.Result[*site]) bool { return s.Node.Name == n.Name })]
		if s.Err != nil {
			return Step{}, s.Err
		}
		return verb.look(ctx, p, s.Value)
	}
	// Draining nodes go first, or a volume could pass from one that is asked late to one that was asked early.
	for _, draining := range []bool{true, false} {
		some := slices.DeleteFunc(slices.Clone(roster.Nodes), func(n fleet.Node) bool { return n.Draining != draining })
		for _, looked := range fleet.Each(ctx, some, look) {
			p.add(looked.Node, looked.Value, looked.Err)
		}
	}
	for _, f := range roster.Missing {
		p.add(f.Node, Step{}, f.Err)
	}
	for _, s := range earlier {
		if !s.Lookupd {
			p.add(fleet.Node{Name: s.Node}, Step{}, errUnlisted)
		}
	}
	// A cancel learns this with its counts, and only of the volumes that concern it.
	if v := r.Verb; r.Node == "" && (v.destroys() || v == Redrive) && v != Cancel && v != Erase {
		for _, f := range c.Client.Leaderless(ctx, roster.Nodes) {
			p.flagLeaderless(f.Node.Name, f.Err)
		}
	}
	if err := verb.describe(ctx, p); err != nil {
		return Plan{}, err
	}
	p.warnOfNodes()
	p.Risky = p.Risky && (len(p.Edits) > 0 || slices.ContainsFunc(p.Steps, Step.ready))
	return p.Plan, nil
}

// survey reads what every verb needs to know of a node.
func (p *planner) survey(ctx context.Context, n fleet.Node) (s *site, err error) {
	s = &site{Node: n}
	filter := fleet.Filter{Topic: p.Topic}
	if policy.IsGlob(p.Topic) {
		filter.Topic = ""
	}
	if s.stats, err = p.Client.Stats(ctx, n.Address, filter); err != nil {
		return nil, err
	}
	s.topic, s.hasTopic = s.stats.Topic(p.Topic)
	if s.has = s.hasTopic; p.Channel != "" {
		s.channel, s.has = s.stats.Channel(p.Topic, p.Channel)
	}
	if v := p.Verb; !s.stock() && (v.OnPolicy() || v == Create || v == Delete || v == Pause || v == Unpause) {
		known, err := p.Client.Policies(ctx, n.Address, fleet.Target{})
		s.policies = &known
		return s, err
	}
	return s, nil
}

// add gives a daemon its row, unless it has one.
func (p *planner) add(n fleet.Node, s Step, err error) {
	if stepOf(p.Steps, n.Name).Node != "" {
		return
	}
	if err != nil {
		s = Step{Lookupd: s.Lookupd, Status: statusOf(err), err: err}
		if s.Status != Absent {
			s.Detail = err.Error()
		}
	}
	s.Node, s.address, s.gossips = n.Name, n.Address, n.Member != "" || !n.Stock()
	p.Steps = append(p.Steps, s)
}

// step returns the row of a daemon that has one.
func (p *planner) step(node string) *Step {
	return &p.Steps[slices.IndexFunc(p.Steps, func(s Step) bool { return s.Node == node })]
}

// flagLeaderless gives an error to a node that has a copy of a volume which nobody
// leads. Such a node still does its own part.
func (p *planner) flagLeaderless(node string, why error) {
	s := p.step(node)
	s.err = refusef(http.StatusServiceUnavailable, "NO_LEADER", "%v", why)
	if p.warnf("Some messages may be out of reach on %s: %v.", node, why); !s.ready() {
		s.Status, s.Detail = Failed, why.Error()
	}
}

// statusOf tells a daemon's refusal from its silence.
func statusOf(err error) Status {
	if errors.Is(err, fleet.ErrNotFound) {
		return Absent
	} else if _, answered := errors.AsType[*fleet.Error](err); answered {
		return Failed
	}
	return Missing
}

// stepOf returns a daemon's step, or the zero one.
func stepOf(steps []Step, node string) Step {
	if i := slices.IndexFunc(steps, func(s Step) bool { return s.Node == node }); i >= 0 {
		return steps[i]
	}
	return Step{}
}

// nodes names the nodes, and not the lookupds, whose steps pass a test.
func (p Plan) nodes(test func(Step) bool) (names []string) {
	for _, s := range p.Steps {
		if !s.Lookupd && test(s) {
			names = append(names, s.Node)
		}
	}
	return names
}

func (s Step) ready() bool   { return s.Status == Ready }
func (s Step) missing() bool { return s.Status == Missing }
func (s Step) present() bool { return s.Status == Ready || s.Status == Unchanged }

// Failures returns the daemons that are missing, or refuse.
func (p Plan) Failures() (failures fleet.Failures) {
	for _, s := range p.Steps {
		if s.Status == Missing || s.Status == Failed {
			failures = append(failures, fleet.Failure{Node: fleet.Node{Name: s.Node}, Err: s.err})
		}
	}
	return failures
}

// reach says where a plan acts, as in "on 2 nodes".
func (p Plan) reach() string { return "on " + count(len(p.nodes(Step.ready)), "node") }

// totals adds up the steps.
func (p Plan) totals() (loses, moves int64) {
	for _, s := range p.Steps {
		loses, moves = loses+s.Loses, moves+s.Moves
	}
	return loses, moves
}

// exposes reports whether a step would also destroy what arrives before it runs.
func (p Plan) exposes(s Step) bool {
	return s.ready() && !s.Lookupd && p.Verb.destroys() && (s.Bound == "" || p.Verb.deletes())
}

func (p *planner) warnf(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *planner) warnOfNodes() {
	if missing := p.nodes(Step.missing); len(missing) > 0 {
		p.warnf("Not every node will be reached. Missing: %s.", strings.Join(missing, ", "))
	}
	if exposed := p.nodes(p.exposes); len(exposed) > 0 && p.Arrivals {
		p.warnf("Whatever arrives on %s before this runs is lost too.", strings.Join(exposed, ", "))
	}
}

// Obstacle says why no daemon would do anything, or have it done already. It is nil if one would.
func (p Plan) Obstacle() error {
	if p.Verb == ApplyPolicies || len(p.Edits)+len(p.repeat) > 0 && p.Verb != Create || slices.ContainsFunc(p.Steps, Step.present) {
		if loses, moves := p.totals(); len(p.IDs) > 0 && loses+moves == 0 && len(p.nodes(Step.missing)) == 0 {
			return refusef(http.StatusNotFound, "MESSAGE_NOT_FOUND", "found 0 of the %s named", count(len(p.IDs), "dead letter"))
		}
		return nil
	}
	var failed, missing error
	for _, s := range slices.Backward(p.Steps) {
		switch f := (fleet.Failure{Node: fleet.Node{Name: s.Node}, Err: s.err}); s.Status {
		case Failed:
			failed = f
		case Missing:
			missing = fmt.Errorf("no node that answered has the %s %s; %w", p.Target().Kind(), p.Target(), f)
		}
	}
	return cmp.Or(failed, missing, fmt.Errorf("no node has the %s %s", p.Target().Kind(), p.Target()))
}

// An Outdated is the error of a plan that no longer holds. Nothing was done.
type Outdated struct {
	Reasons []string
	Plan    Plan // as things are now
}

func (o *Outdated) Error() string { return strings.Join(o.Reasons, " ") }

// Apply carries out a plan that an operator has seen, or returns an [*Outdated].
func (c Cluster) Apply(ctx context.Context, shown Plan) (Result, error) {
	unbounded := slices.Clone(shown.Steps)
	for i := range unbounded {
		unbounded[i].Bound = ""
	}
	earlier := shown.Steps
	if shown.Verb.deletes() { // it takes all, so all must be counted
		earlier = unbounded
	}
	now, err := c.plan(ctx, shown.Request, earlier)
	if err != nil {
		return Result{}, err
	}
	reasons, arrived := differences(shown, now)
	if len(reasons) == 0 {
		return c.Run(ctx, now), nil
	}
	shown.Arrivals = shown.Arrivals || arrived // or a busy topic could never be deleted
	if now, err = c.plan(ctx, shown.Request, unbounded); err != nil {
		return Result{}, err
	}
	return Result{}, &Outdated{reasons, now}
}

// differences says how a plan goes beyond, or falls short of, the one that was shown,
// and whether messages have arrived that it could not spare.
func differences(shown, now Plan) (reasons []string, arrived bool) {
	for _, s := range now.Steps {
		var reason string
		switch was := stepOf(shown.Steps, s.Node); {
		case s.Lookupd:
		case was.Node == "":
			reason = "has joined"
		case s.missing() && !was.missing():
			reason = "has stopped answering"
		case was.missing() && !s.missing():
			reason = "is back"
		case s.Status != was.Status && (!s.present() || !was.present()):
			reason = "has changed since the preview"
		case now.exposes(s) && shown.Arrivals:
		case now.exposes(s) && s.Seen != was.Seen:
			reason, arrived = "has got more messages", true
		case s.Loses > was.Loses, now.Verb == Redrive && s.Moves > was.Moves:
			reason = "has more messages than were shown"
		}
		if reason != "" {
			reasons = append(reasons, s.Node+" "+reason+".")
		}
	}
	if !slices.EqualFunc(shown.Edits, now.Edits, Edit.equal) && len(reasons) == 0 {
		reasons = append(reasons, "The policy has been changed meanwhile.")
	}
	return reasons, arrived
}

// position returns the request's, which has been checked.
func (p *planner) position() policy.Position {
	at, _ := policy.ParsePosition(p.Position)
	return at
}

// count returns n and a noun that agrees with it.
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
