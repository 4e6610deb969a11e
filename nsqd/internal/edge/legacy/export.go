package legacy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/replica"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/drainstate"
	"github.com/millrace/millrace/pkg/protocol"
	"github.com/millrace/millrace/pkg/version"
)

// stockMaxMsgSize is NSQ's default --max-msg-size. It takes a larger record for
// damage, and gives up the whole segment.
const stockMaxMsgSize = 1 << 20

// unfinished stands in for the catalog while an export fills another directory.
const unfinished = "This export from Millrace did not finish. Empty the directory and run nsqctl export again.\n"

// ExportOptions configures [Export].
type ExportOptions struct {
	FS  vfs.FS
	Dir string
	// To is an empty directory, or "" to write into Dir.
	To string
	// OwnOnly leaves out the copies of volumes that other nodes have founded.
	OwnOnly bool
	// DryRun writes nothing, and only reports.
	DryRun bool
	// Progress may be nil.
	Progress func(done, total int64)
}

// Exported is what package datadir's type of that name describes.
type Exported struct {
	Topics, Channels int
	Messages, Bytes  int64
	SetAside         string
	Warnings         []string
}

// Export writes all that is unfinished in o.Dir in NSQ's format.
func Export(ctx context.Context, o ExportOptions) (Exported, error) {
	dir := directory{o.FS, o.Dir}
	if err := checkExportable(dir); err != nil {
		return Exported{}, err
	}
	wanted := func(c replica.Stored) bool { return c.Own || !o.OwnOnly }
	b, copies, err := node.Rehearse(o.FS, o.Dir, wanted)
	if err != nil {
		return Exported{}, err
	}
	defer b.Close() // it writes only to memory

	// A channel that recovery could not bring up to date would look too short.
	if err := b.Health(); err != nil {
		return Exported{}, err
	}
	e := exporter{to: dir, dryRun: o.DryRun, progress: o.Progress, result: Exported{Warnings: []string{}}}
	for _, c := range copies {
		e.warnOfCopy(c, wanted(c))
	}
	if _, err := dir.read(drainstate.CommitFileName); err == nil {
		e.result.Warnings = append(e.result.Warnings, "a handover was in its last step: a peer may have these messages too")
	}
	if o.DryRun {
		err = e.run(ctx, b)
		return e.result, err
	}
	if o.To != "" {
		e.to = directory{o.FS, o.To}
		err = e.claimEmpty()
	} else {
		err = e.clearLeftovers()
	}
	if err == nil {
		err = e.run(ctx, b)
	}
	if err == nil && o.To == "" {
		e.result.SetAside, err = retire(dir)
	}
	return e.result, err
}

func checkExportable(dir directory) error {
	names, err := dir.list()
	if err != nil {
		return err
	}
	switch found, err := dir.format(); {
	case err != nil:
		return err
	case found == unguarded:
		return fmt.Errorf("%s is not Millrace's data directory: its %s is NSQ's, or missing", dir.path, catalogName)
	case slices.Contains(names, importingDir):
		return fmt.Errorf("the takeover of %s is not finished: start nsqd on it once more", dir.path)
	}
	return nil
}

// retire sets Millrace's messages aside, or the next takeover would repeat them.
func retire(dir directory) (string, error) {
	names, err := dir.list()
	if err != nil {
		return "", err
	}
	return dir.setAside(slices.DeleteFunc(names, func(name string) bool {
		return !slices.Contains([]string{node.TopicsDir, node.AdoptedDir, replica.VolumesDir, drainstate.FileName, drainstate.CommitFileName}, name)
	}), exportedDir)
}

type exporter struct {
	to       directory
	dryRun   bool
	progress func(done, total int64)
	result   Exported

	channels map[string][]string // by topic
	topic    string
	writers  map[string]*queueWriter // the topic's, by channel
	// lastID counts up from 1, far below the ids that NSQ makes from its clock.
	lastID      protocol.ID
	done, total int64

	delayed, tagged, addressed, unaddressed, largest int64
}

func (e *exporter) claimEmpty() error {
	names, err := e.to.list()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" }) {
		return fmt.Errorf("%s is not empty", e.to.path)
	}
	return e.to.write(catalogName, []byte(unfinished))
}

func (e *exporter) clearLeftovers() error {
	names, err := e.to.list()
	if names = stockFiles(names); err != nil || len(names) == 0 {
		return err
	}
	aside, err := e.to.setAside(names, leftoversDir)
	e.warn(int64(len(names)), "queue files that were in the way, such as an interrupted export leaves, are now in "+aside)
	return err
}

func (e *exporter) run(ctx context.Context, b *node.Node) error {
	listed := e.list(b.Stats(broker.StatsFilter{}))
	err := b.Export(func(s broker.Shipment) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return e.write(s)
	})
	if err := errors.Join(err, e.closeTopic()); err != nil {
		return err
	}
	e.sumUp(b.Stats(broker.StatsFilter{}))
	if e.dryRun {
		return nil
	}
	data, _ := json.Marshal(listed) // booleans and strings always encode
	return e.to.write(catalogName, data)
}

func (e *exporter) list(topics []broker.TopicStats) catalog {
	c := catalog{Version: version.NSQ}
	e.channels = make(map[string][]string)
	for _, t := range topics {
		entry := catalogTopic{Name: t.Name, Paused: t.Paused}
		e.total += t.Depth
		for _, channel := range t.Channels {
			entry.Channels = append(entry.Channels, catalogChannel{channel.Name, channel.Paused})
			e.channels[t.Name] = append(e.channels[t.Name], channel.Name)
			e.total += channel.Depth + channel.Deferred
		}
		c.Topics = append(c.Topics, entry)
		e.result.Topics++
		e.result.Channels += len(t.Channels)
	}
	return c
}

func (e *exporter) write(s broker.Shipment) error {
	if s.Topic != e.topic {
		if err := e.closeTopic(); err != nil {
			return err
		}
		e.topic, e.writers = s.Topic, make(map[string]*queueWriter)
	}
	for i := range s.Messages {
		m := &s.Messages[i]
		e.lastID++
		e.largest = max(e.largest, int64(len(m.Body)))
		if !m.Due.IsZero() {
			e.delayed++
		}
		if len(m.Keys) > 0 || len(m.Headers) > 0 || m.Priority != protocol.PriorityNormal {
			e.tagged++
		}
		for _, channel := range e.route(s.Channel, m) {
			e.result.Messages++
			e.result.Bytes += int64(recordHeaderLen + len(m.Body))
			if e.dryRun {
				continue
			}
			if e.writers[channel] == nil {
				e.writers[channel] = &queueWriter{dir: e.to, name: queueName{s.Topic, channel}}
			}
			if err := e.writers[channel].add(m, e.lastID); err != nil {
				return err
			}
		}
	}
	if e.done += int64(len(s.Messages)); e.progress != nil {
		e.progress(e.done, max(e.done, e.total))
	}
	return nil
}

// route returns the queues for a message. A topic's own queue feeds all its
// channels, so it cannot hold one that is meant for some.
func (e *exporter) route(channel string, m *broker.Transfer) []string {
	if channel != "" || len(m.To) == 0 {
		return []string{channel}
	}
	named := slices.DeleteFunc(slices.Clone(e.channels[e.topic]), func(name string) bool { return !slices.Contains(m.To, name) })
	if len(named) == 0 {
		e.unaddressed++
	} else {
		e.addressed++
	}
	return named
}

func (e *exporter) closeTopic() (err error) {
	for _, w := range e.writers {
		err = errors.Join(err, w.close())
	}
	e.writers = nil
	return err
}

func (e *exporter) sumUp(topics []broker.TopicStats) {
	var staged, damaged int64
	for _, t := range topics {
		staged += int64(t.Staged)
		damaged += int64(t.Damaged)
	}
	e.warn(e.delayed, "delayed messages that NSQ will deliver at once")
	e.warn(e.tagged, "messages that lose their priority, keys and headers")
	e.warn(e.addressed, "messages of a paused topic that went straight to the channels that they name")
	e.warn(e.unaddressed, "messages left out because the channels that they name are gone")
	e.warn(staged, "publishes left out because they are prepared and not committed")
	e.warn(damaged, "damaged places whose messages are left out (nsqctl verify lists them)")
	if e.largest > stockMaxMsgSize {
		e.warn(e.largest, "stock nsqd skips a segment with a message above its --max-msg-size, which must be at least")
	}
}

func (e *exporter) warnOfCopy(c replica.Stored, exported bool) {
	warn := func(what string) {
		e.result.Warnings = append(e.result.Warnings, fmt.Sprintf("replicated volume %s %s", c.ID, what))
	}
	switch {
	case !exported:
		warn("is left out: export it from the node that founded it, or here without --own-volumes")
		return
	case c.Own:
		warn("is exported: give --own-volumes on the other nodes, or they export it too")
	default:
		warn("is exported from a copy for another node: if that is exported too, give --own-volumes here")
	}
	if c.Flaw != "" {
		warn("may lack messages, so export another copy: " + c.Flaw)
	}
}

func (e *exporter) warn(n int64, what string) {
	if n > 0 {
		e.result.Warnings = append(e.result.Warnings, fmt.Sprintf("%s: %d", what, n))
	}
}
