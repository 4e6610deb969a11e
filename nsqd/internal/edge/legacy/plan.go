package legacy

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// recordGrowth is the most by which a message is larger in a log than in NSQ's
// files, not counting its channel's name.
const recordGrowth = 48

// A source is one of NSQ's queues.
type source struct {
	name     queueName
	meta     queueMeta // zero without a readable meta file: all is read, and doubted
	segments []segment // in order
}

type segment struct {
	file         string
	number, size int64
}

// compareQueues is the order of an import: by topic, and a topic's own queue
// after its channels', since it feeds them.
func compareQueues(x, y queueName) int {
	const last = "\xff" // no name holds this byte
	return cmp.Or(cmp.Compare(x.Topic, y.Topic), cmp.Compare(cmp.Or(x.Channel, last), cmp.Or(y.Channel, last)))
}

// findSources returns the queues in d that have segments, in order. It warns
// of what will not be read.
func findSources(d directory, log *slog.Logger) ([]*source, error) {
	names, err := d.list()
	if err != nil {
		return nil, err
	}
	found := make(map[queueName]*source)
	metaFiles := make(map[queueName]string)
	for _, file := range names {
		parts := queueFileName.FindStringSubmatch(file)
		if parts == nil {
			continue
		}
		name, suffix := parseQueueName(parts[1]), parts[3]
		number, isSegment := segmentNumber(parts[2])
		switch {
		case suffix == ".bad":
			log.Warn("a .bad file is kept but not imported: NSQ had given up on it, mostly after delivering it all", "file", file)
		case suffix != "":
		case !isSegment:
			metaFiles[name] = file
		case !name.storable():
			log.Warn("a file is kept but not imported: its topic is ephemeral, or its name is not valid", "file", file)
		default:
			size, err := fileSize(d.fs, d.join(file))
			if err != nil {
				return nil, err
			}
			if found[name] == nil {
				found[name] = &source{name: name}
			}
			found[name].segments = append(found[name].segments, segment{file, number, size})
		}
	}
	sources := slices.SortedFunc(maps.Values(found), func(x, y *source) int { return compareQueues(x.name, y.name) })
	for _, s := range sources {
		slices.SortFunc(s.segments, func(x, y segment) int { return cmp.Compare(x.number, y.number) })
		problem := errors.New("it is missing")
		if file, ok := metaFiles[s.name]; ok {
			data, err := d.read(file)
			if err != nil {
				return nil, err
			}
			s.meta, problem = parseMeta(data)
		}
		if problem != nil {
			log.Warn("a queue has no usable meta file: all its records are imported, and some may be repeats", "queue", s.name.String(), "error", problem)
		}
	}
	return sources, nil
}

func fileSize(fsys vfs.FS, path string) (int64, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Size()
}

// start returns the offset from which a reader at p goes through the segment.
func (s segment) start(p position) int64 {
	switch {
	case s.number < p.Segment:
		return s.size
	case s.number == p.Segment:
		return min(p.Offset, s.size)
	}
	return 0
}

// bytesFrom returns how much of the queue lies at or past p.
func (s *source) bytesFrom(p position) (n int64) {
	for _, segment := range s.segments {
		n += segment.size - segment.start(p)
	}
	return n
}

// room estimates the space that the queue's messages will take in a log.
func (s *source) room() int64 {
	bytes := s.bytesFrom(s.meta.read)
	records := bytes / recordHeaderLen
	if s.meta.depth > 0 {
		records = min(records, s.meta.depth)
	}
	return bytes + records*int64(recordGrowth+len(s.name.Channel))
}
