package legacy

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/node"
)

const (
	// A batch ends at either limit. It costs a few fsyncs, and is the most that
	// a crash repeats.
	maxBatchMessages = 16384
	maxBatchBytes    = 4 << 20
	// bufferBytes is the unit in which NSQ's segments are read and written.
	bufferBytes = 64 << 10
	// progressEvery spaces the log lines of a long import.
	progressEvery = 2 * time.Second
	// progressName is the file, beside NSQ's, that holds an import's progress.
	progressName = "millrace-progress.json"
)

// progress says that all before a position, in the order of compareQueues, is
// durable in the broker.
type progress struct {
	Queue queueName
	Next  position
}

type importer struct {
	from   directory
	broker *node.Node
	log    *slog.Logger
	limit  int // of a batch's messages
	listed map[queueName]bool

	batch      []broker.Transfer
	batchBytes int64

	messages, done, total int64 // the last two are bytes of NSQ's files
	reported              time.Time
}

// importAll reads NSQ's files in from. Its broker has no policies, limits or
// cluster, so nothing can drop a message or hand it to the wrong channel.
func importAll(ctx context.Context, from directory, o Options) error {
	data, err := from.read(catalogName)
	if err != nil {
		return err
	}
	listed, err := parseCatalog(data)
	if err != nil {
		return fmt.Errorf("%s: %w", from.join(catalogName), err)
	}
	sources, err := findSources(from, o.Logger)
	if err != nil {
		return err
	}
	c := node.DefaultOptions()
	c.FS, c.Dir, c.Logger, c.Offline = o.FS, o.Dir, o.Logger, true
	c.SegmentBytes, c.MinFreeBytes = o.SegmentBytes, o.MinFreeBytes
	b, err := node.Open(c)
	if err != nil {
		return err
	}
	im := importer{
		from: from, broker: b, log: o.Logger, limit: cmp.Or(o.batchMessages, maxBatchMessages),
		listed: make(map[queueName]bool), reported: time.Now(),
	}
	return errors.Join(im.run(ctx, listed, sources), b.Close())
}

func (im *importer) run(ctx context.Context, c catalog, sources []*source) error {
	saved, err := im.loadProgress()
	if err != nil {
		return err
	}
	starts := make(map[*source]position)
	for _, s := range sources {
		if order := compareQueues(s.name, saved.Queue); order == 0 {
			starts[s] = saved.Next
		} else if order > 0 {
			starts[s] = s.meta.read
		} else {
			continue
		}
		im.total += s.bytesFrom(starts[s])
	}
	im.log.Info("importing NSQ's data", "topics", len(c.Topics), "bytes", im.total, "resumed", saved != progress{})

	paused, err := im.create(ctx, c)
	if err != nil {
		return err
	}
	for _, s := range sources {
		if start, ok := starts[s]; ok {
			// A topic pauses between its channels' messages and its own.
			if t := paused[s.name.Topic]; t != nil && s.name.Channel == "" {
				if err := t.SetPaused(true); err != nil {
					return err
				}
			}
			if err := im.copyQueue(ctx, s, start); err != nil {
				return fmt.Errorf("queue %s: %w", s.name, err)
			}
		}
	}
	for _, t := range paused {
		if err := t.SetPaused(true); err != nil {
			return err
		}
	}
	im.log.Info("imported NSQ's data", "messages", im.messages)
	return nil
}

func (im *importer) loadProgress() (p progress, err error) {
	data, err := im.from.read(progressName)
	if errors.Is(err, fs.ErrNotExist) {
		return progress{}, nil
	} else if err != nil {
		return progress{}, err
	}
	if json.Unmarshal(data, &p) != nil || p.Next.Offset < 0 {
		im.log.Warn("the import's progress is damaged: it starts over, and repeats messages", "file", im.from.join(progressName))
		return progress{}, nil
	}
	return p, nil
}

// create makes the catalog's topics and channels, and returns the topics that
// have yet to be paused.
func (im *importer) create(ctx context.Context, c catalog) (map[string]*node.Topic, error) {
	admit := func(name queueName) bool {
		if im.listed[name] = name.storable(); !im.listed[name] {
			im.log.Warn("a name in "+catalogName+" is not valid, and is skipped", "name", name.String())
		}
		return im.listed[name]
	}
	paused := make(map[string]*node.Topic)
	for _, topic := range c.Topics {
		if err := ctx.Err(); err != nil {
			return nil, err
		} else if !admit(queueName{Topic: topic.Name}) {
			continue
		}
		t, err := im.broker.CreateTopic(topic.Name)
		if err != nil {
			return nil, err
		}
		if topic.Paused {
			paused[topic.Name] = t
		}
		for _, channel := range topic.Channels {
			if channel.Name == "" || !admit(queueName{topic.Name, channel.Name}) {
				continue
			}
			made, err := t.CreateChannel(channel.Name)
			if err == nil && channel.Paused {
				err = made.SetPaused(true)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return paused, nil
}

func (im *importer) copyQueue(ctx context.Context, s *source, start position) error {
	before := im.messages
	for _, segment := range s.segments {
		if offset := segment.start(start); offset < segment.size {
			if err := im.copySegment(ctx, s, segment, offset); err != nil {
				return err
			}
		}
	}
	count := im.messages - before
	if count > 0 && !im.listed[s.name] {
		im.log.Warn("a queue that "+catalogName+" does not list held messages, and was imported", "queue", s.name.String(), "messages", count)
	}
	if start == s.meta.read && count != s.meta.depth {
		im.log.Warn("a queue's depth was not its number of records, as happens after a crash", "queue", s.name.String(), "depth", s.meta.depth, "records", count)
	}
	return nil
}

func (im *importer) copySegment(ctx context.Context, s *source, seg segment, offset int64) error {
	f, err := im.from.fs.Open(im.from.join(seg.file), os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	r := bufio.NewReaderSize(io.NewSectionReader(f, offset, seg.size-offset), bufferBytes)
	at := position{seg.number, offset}
	// After damage, the search starts within the last well-formed record, whose
	// size may be what is wrong.
	searchFrom := offset + 1
	for at.Offset < seg.size {
		m, wellFormed, err := readRecord(r, seg.size-at.Offset, !at.before(s.meta.write))
		if errors.Is(err, errNoRecord) {
			next, err := findRecord(f, searchFrom, seg.size)
			if err != nil {
				return fmt.Errorf("read %s: %w", seg.file, err)
			}
			im.log.Warn("part of a segment is torn or damaged, and is not imported", "file", seg.file, "offset", at.Offset, "next_offset", next)
			im.done += next - at.Offset
			at.Offset = next
			r.Reset(io.NewSectionReader(f, next, seg.size-next))
			continue
		} else if err != nil {
			return fmt.Errorf("read %s: %w", seg.file, err)
		}
		if wellFormed {
			searchFrom = at.Offset + recordHeaderLen
		}
		size := int64(recordHeaderLen + len(m.Body))
		at.Offset += size
		im.batch, im.batchBytes = append(im.batch, m), im.batchBytes+size
		if len(im.batch) >= im.limit || im.batchBytes >= maxBatchBytes {
			if err := im.flush(ctx, progress{s.name, at}); err != nil {
				return err
			}
		}
	}
	return im.flush(ctx, progress{s.name, at})
}

// flush stores the batch, which ends at p.
func (im *importer) flush(ctx context.Context, p progress) error {
	if err := ctx.Err(); err != nil || len(im.batch) == 0 {
		return err
	}
	if err := im.broker.Accept(broker.Shipment{Topic: p.Queue.Topic, Channel: p.Queue.Channel, Messages: im.batch}); err != nil {
		return err
	}
	im.messages += int64(len(im.batch))
	im.done += im.batchBytes
	im.batch, im.batchBytes = im.batch[:0], 0
	if time.Since(im.reported) >= progressEvery {
		im.reported = time.Now()
		im.log.Info("importing NSQ's data", "percent", 100*im.done/im.total, "messages", im.messages)
	}
	data, _ := json.Marshal(p) // numbers and strings always encode
	return im.from.write(progressName, data)
}
