package action

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/millrace/millrace/apps/internal/fleet"
	"github.com/millrace/millrace/pkg/policy"
)

// This file has the verbs that drop or move messages.

// ErrNeedsNode means that a position would mean something else on each of several nodes.
var ErrNeedsNode = errors.New("a sequence or id means something on one node only")

// errStock is stock NSQ's answer to every route that it lacks.
var errStock = &fleet.Error{Status: http.StatusNotFound, Code: "NOT_FOUND"}

// preview counts the messages before the request's position, and returns a step
// that is ready for them. Where a node has no previews, it counts all that is unfinished.
func (p *planner) preview(ctx context.Context, s *site) (fleet.Preview, Step, error) {
	if !s.has {
		return fleet.Preview{}, Step{}, notFound(p.Target())
	}
	counted, err := fleet.Preview{}, error(errStock)
	if !s.stock() {
		counted, err = p.Client.Preview(ctx, s.Address, p.Target(), p.position(), s.bound)
	}
	if !errors.Is(err, fleet.ErrUnsupported) {
		return counted, Step{Status: Ready, Bound: counted.Bound, Seen: counted.Bound}, err
	}
	if p.Channel != "" {
		return fleet.Preview{Unfinished: s.channel.Unfinished()}, Step{Status: Ready, Seen: s.seen(s.channel.Messages)}, nil
	}
	counted = fleet.Preview{Backlog: s.topic.Depth, Staged: s.topic.Staged}
	for _, c := range s.topic.Channels {
		counted.Unfinished += c.Unfinished()
	}
	return counted, Step{Status: Ready, Seen: s.seen(s.topic.Messages)}, nil
}

// seen is a [Step.Seen] for a counter, which starts again with its node.
func (s *site) seen(messages int64) string { return fmt.Sprint(s.stats.StartTime, ":", messages) }

func notFound(t fleet.Target) error {
	if t.Channel == "" {
		return &fleet.Error{Status: http.StatusNotFound, Code: "TOPIC_NOT_FOUND"}
	}
	return &fleet.Error{Status: http.StatusNotFound, Code: "CHANNEL_NOT_FOUND"}
}

// checkPosition refuses a sequence or id that several nodes would get.
func (p *planner) checkPosition() error {
	holders := len(p.nodes(func(s Step) bool { return s.Status != Absent }))
	if kind := p.position().Kind; holders > 1 && (kind == policy.AtSeq || kind == policy.AtID) {
		return fmt.Errorf("%s: %w", p.Position, ErrNeedsNode)
	}
	return nil
}

func lookEmpty(ctx context.Context, p *planner, s *site) (Step, error) {
	counted, step, err := p.preview(ctx, s)
	if step.Loses = counted.Unfinished; p.Channel == "" {
		step.Loses = counted.Backlog
		if counted.Unfinished > 0 {
			step.Detail = fmt.Sprintf("Its channels keep %s.", count(counted.Unfinished, "message"))
		}
	}
	if c := s.channel; step.Loses == 0 {
		step.Status = Unchanged
	} else if c.InFlight+c.Deferred > 0 {
		step.Detail = fmt.Sprintf("Of those, %d in flight and %d deferred.", c.InFlight, c.Deferred)
	}
	return step, err
}

func describeEmpty(_ context.Context, p *planner) error {
	loses, _ := p.totals()
	which := "waiting, in flight or deferred"
	if p.Channel == "" {
		which = "that have not reached its channels"
	}
	p.Summary = fmt.Sprintf("This drops the messages of %s, %s, for good: %d %s.", p.Target(), which, loses, p.reach())
	if len(p.nodes(p.exposes)) == 0 {
		p.Summary += " Those that arrive from now on stay."
	}
	return nil
}

func doEmpty(ctx context.Context, r *runner, s Step) (Outcome, error) {
	if s.Bound == "" {
		err := r.Client.Act(ctx, s.address, fleet.Empty, r.Target())
		return done(true, "About "+count(s.Loses, "message")+" dropped.", Effect{}), err
	}
	emptied, err := r.Client.EmptyWithin(ctx, s.address, r.Target(), s.Bound)
	return done(emptied.Messages > 0, count(emptied.Messages, "message")+" dropped.", Effect{Dropped: &emptied}), err
}

func lookTrim(ctx context.Context, p *planner, s *site) (Step, error) {
	if s.has && s.stock() {
		return Step{}, errStock
	}
	counted, step, err := p.preview(ctx, s)
	if p.Force {
		step.Loses = counted.Backlog + counted.Unfinished
	}
	switch {
	case step.Bound == "":
		step.Detail = tooOld
	case counted.Stored == 0:
		step.Status = Unchanged
	default:
		step.Detail = fmt.Sprintf("It stores %s before that position.", count(counted.Stored, "message"))
	}
	return step, err
}

// tooOld is the detail of a step whose count is of everything.
const tooOld = "It is too old to count up to a position, so it may lose fewer."

func describeTrim(_ context.Context, p *planner) error {
	p.Summary = fmt.Sprintf("This deletes the finished messages of %s before %s, %s, so that they can't be read or replayed.", p.Topic, p.Position, p.reach())
	if loses, _ := p.totals(); p.Force {
		p.Summary += fmt.Sprintf(" It also drops %s.", count(loses, "unfinished message"))
	}
	return p.checkPosition()
}

func doTrim(ctx context.Context, r *runner, s Step) (Outcome, error) {
	trimmed, err := r.patient().Trim(ctx, s.address, r.Topic, r.Position, r.Force, s.Bound)
	detail := fmt.Sprintf("%s freed, %s dropped.", count(trimmed.FreedBytes, "byte"), count(trimmed.Messages, "unfinished message"))
	return done(trimmed.FreedBytes > 0 || trimmed.Messages > 0, detail, Effect{Dropped: &trimmed}), err
}

func lookSeek(ctx context.Context, p *planner, s *site) (Step, error) {
	if s.has && s.stock() {
		return Step{}, errStock
	}
	counted, step, err := p.preview(ctx, s)
	step.Loses, step.Moves = counted.Unfinished, counted.Replayed
	switch {
	case step.Bound == "" && p.position().Kind == policy.Oldest:
		step.Loses, step.Seen = 0, "" // it skips nothing, whatever arrives
	case step.Bound == "":
		step.Detail = tooOld
	case step.Moves > 0:
		step.Detail = fmt.Sprintf("It replays up to %s.", count(step.Moves, "message"))
	}
	return step, err
}

func describeSeek(_ context.Context, p *planner) error {
	loses, moves := p.totals()
	p.Summary = fmt.Sprintf("This moves %s to %s %s, and voids the deliveries under way. It skips %s, and replays up to %d.",
		p.Target(), p.Position, p.reach(), count(loses, "unfinished message"), moves)
	if loses > 0 {
		p.warnf("Skipping can't be undone, unless the topic's retention still keeps those messages.")
	}
	return p.checkPosition()
}

func doSeek(ctx context.Context, r *runner, s Step) (Outcome, error) {
	sought, err := r.patient().Seek(ctx, s.address, r.Target(), r.Position, s.Bound)
	detail := fmt.Sprintf("From %s to %s.", sought.Previous, sought.Position)
	if s.Loses > 0 {
		detail += fmt.Sprintf(" Up to %s skipped.", count(s.Loses, "message"))
	} else if s.Moves > 0 {
		detail += fmt.Sprintf(" To undo it, seek this node to %s.", sought.Previous)
	}
	return done(sought.Previous != sought.Position || s.Loses+s.Moves > 0, detail, Effect{Sought: &sought}), err
}

func (r Request) redriveOptions(bound string) fleet.RedriveOptions {
	return fleet.RedriveOptions{Limit: r.Limit, IDs: r.IDs, Discard: r.Verb == Discard, Bound: bound}
}

func lookRedrive(ctx context.Context, p *planner, s *site) (Step, error) {
	if !s.has {
		return Step{}, notFound(p.Target())
	}
	counted, err := p.patient().PreviewRedrive(ctx, s.Address, p.Target(), p.redriveOptions(s.bound))
	step := Step{Status: Ready, Bound: counted.Bound}
	if errors.Is(err, fleet.ErrUnsupported) {
		var held fleet.Channel
		held, err = p.held(ctx, s)
		counted.Dead, step.Seen = held.Unfinished(), s.seen(held.Messages)
		for _, most := range []int{p.Limit, len(p.IDs)} {
			if most > 0 {
				counted.Dead = min(counted.Dead, int64(most))
			}
		}
		step.Detail = "It is too old to count one channel's dead letters, so it may have fewer."
	}
	if counted.Dead == 0 {
		step.Status, step.Detail = Unchanged, "No such dead letter is here."
	} else if p.Verb == Discard {
		step.Loses = counted.Dead
	} else {
		step.Moves = counted.Dead
	}
	return step, err
}

// held returns the figures of the channel that keeps the target's dead letters.
func (p *planner) held(ctx context.Context, s *site) (fleet.Channel, error) {
	t, err := p.Client.Held(ctx, s.Address, p.Target())
	if err != nil {
		return fleet.Channel{}, err
	}
	stats, err := p.Client.Stats(ctx, s.Address, fleet.Filter{Topic: t.Topic, Channel: t.Channel})
	c, _ := stats.Channel(t.Topic, t.Channel)
	return c, err
}

func describeRedrive(_ context.Context, p *planner) error {
	loses, moves := p.totals()
	if p.Verb == Discard {
		p.Summary = fmt.Sprintf("This drops %s of %s for good, %s.", count(loses, "dead letter"), p.Target(), p.reach())
	} else {
		p.Summary = fmt.Sprintf("This gives %s back to %s alone, %s. Their attempts start again.", count(moves, "dead letter"), p.Target(), p.reach())
	}
	if found := int(loses + moves); p.Limit == 0 && found < len(p.IDs) {
		p.warnf("Only %d of the %s named can be found.", found, count(len(p.IDs), "dead letter"))
	}
	return nil
}

func doRedrive(ctx context.Context, r *runner, s Step) (Outcome, error) {
	moved, err := r.patient().Redrive(ctx, s.address, r.Target(), r.redriveOptions(s.Bound))
	detail := fmt.Sprintf("%d redriven.", moved.Redriven)
	if r.Verb == Discard {
		detail = fmt.Sprintf("%d discarded.", moved.Discarded)
	}
	return done(moved.Redriven+moved.Discarded > 0, detail, Effect{Redriven: &moved}), err
}
