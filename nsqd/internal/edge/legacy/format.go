package legacy

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/pkg/protocol"
)

// catalogName is the file in which NSQ lists its topics and channels.
const catalogName = "nsqd.dat"

var (
	// oldCatalogName is how NSQ named its catalog up to version 0.3.8.
	oldCatalogName = regexp.MustCompile(`^nsqd\.\d+\.dat$`)
	// queueFileName captures a queue, "meta" or a segment's number, and what
	// marks a file that NSQ no longer reads.
	queueFileName = regexp.MustCompile(`^(.+)\.diskqueue\.(meta|\d{6,18})\.dat(\.bad|\.\d+\.tmp)?$`)
)

// A catalog is the content of nsqd.dat.
type catalog struct {
	Topics  []catalogTopic `json:"topics"`
	Version string         `json:"version"`
}

type catalogTopic struct {
	Name     string           `json:"name"`
	Paused   bool             `json:"paused"`
	Channels []catalogChannel `json:"channels"`
}

type catalogChannel struct {
	Name   string `json:"name"`
	Paused bool   `json:"paused"`
}

func parseCatalog(data []byte) (c catalog, err error) {
	err = json.Unmarshal(data, &c)
	return c, err
}

// A queueName names a channel's queue or, without a channel, a topic's own.
type queueName struct{ Topic, Channel string }

func parseQueueName(s string) queueName {
	topic, channel, _ := strings.Cut(strings.Replace(s, ";", ":", 1), ":")
	return queueName{topic, channel}
}

// String returns the name as this system's NSQ writes it in file names.
func (q queueName) String() string {
	switch {
	case q.Channel == "":
		return q.Topic
	case runtime.GOOS == "windows":
		return q.Topic + ";" + q.Channel
	}
	return q.Topic + ":" + q.Channel
}

// storable reports whether the queue can be kept on disk.
func (q queueName) storable() bool {
	ok := func(name string) bool { return protocol.ValidName(name) && !protocol.IsEphemeral(name) }
	return ok(q.Topic) && (q.Channel == "" || ok(q.Channel))
}

func (q queueName) metaFile() string { return q.String() + ".diskqueue.meta.dat" }

func (q queueName) segmentFile(n int64) string { return fmt.Sprintf("%s.diskqueue.%06d.dat", q, n) }

// A position is a place in a queue.
type position struct{ Segment, Offset int64 }

func (p position) before(other position) bool {
	return p.Segment < other.Segment || p.Segment == other.Segment && p.Offset < other.Offset
}

// A queueMeta is the content of a queue's meta file.
type queueMeta struct {
	depth       int64 // wrong after a crash
	read, write position
}

const metaLayout = "%d\n%d,%d\n%d,%d\n"

func (m queueMeta) encode() []byte {
	return fmt.Appendf(nil, metaLayout, m.depth, m.read.Segment, m.read.Offset, m.write.Segment, m.write.Offset)
}

func parseMeta(data []byte) (m queueMeta, err error) {
	_, err = fmt.Sscanf(string(data), metaLayout, &m.depth, &m.read.Segment, &m.read.Offset, &m.write.Segment, &m.write.Offset)
	if err != nil {
		return queueMeta{}, err
	}
	if min(m.read.Segment, m.read.Offset, m.write.Segment, m.write.Offset) < 0 {
		return queueMeta{}, errors.New("a position is negative")
	}
	return m, nil
}

// A record is a size, a time, attempts, an id and a body. The size counts what
// follows it.
const (
	sizeLen         = 4
	recordHeaderLen = sizeLen + 8 + 2 + 16
)

func appendRecordHeader(dst []byte, m *broker.Transfer, id protocol.ID) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(recordHeaderLen-sizeLen+len(m.Body)))
	dst = binary.BigEndian.AppendUint64(dst, uint64(m.Timestamp))
	dst = binary.BigEndian.AppendUint16(dst, m.Attempts)
	return protocol.AppendID(dst, id)
}

// errNoRecord means that the rest of a segment does not start with a record.
var errNoRecord = errors.New("not a record")

// parseHeader returns the size of a whole record, and whether its id is well
// formed. The files have no checksums, so nothing else tells a record from damage.
func parseHeader(header []byte) (total int64, wellFormed bool) {
	_, wellFormed = protocol.ParseID(header[14:])
	return sizeLen + int64(int32(binary.BigEndian.Uint32(header))), wellFormed
}

// readRecord reads a record from a segment that has so many bytes left. A
// doubtful record must be well formed.
func readRecord(r *bufio.Reader, left int64, doubtful bool) (m broker.Transfer, wellFormed bool, err error) {
	if left < recordHeaderLen {
		return m, false, errNoRecord
	}
	header, err := r.Peek(recordHeaderLen)
	if err != nil {
		return m, false, err
	}
	total, wellFormed := parseHeader(header)
	if total < recordHeaderLen || total > left || doubtful && !wellFormed {
		return m, false, errNoRecord
	}
	m = broker.Transfer{
		Timestamp: int64(binary.BigEndian.Uint64(header[4:])),
		Attempts:  binary.BigEndian.Uint16(header[12:]),
		Body:      make([]byte, total-recordHeaderLen),
	}
	_, _ = r.Discard(recordHeaderLen) // they were just peeked at
	_, err = io.ReadFull(r, m.Body)
	return m, wellFormed, err
}

// findRecord returns the offset of the first record at or after from, or else
// the segment's size. So that part of a body does not pass for one, it must be
// well formed, and lead to another that is or to the segment's end.
func findRecord(f io.ReaderAt, from, size int64) (int64, error) {
	r := bufio.NewReaderSize(io.NewSectionReader(f, from, size-from), bufferBytes)
	next := make([]byte, recordHeaderLen)
	for at := from; at+recordHeaderLen <= size; at++ {
		header, err := r.Peek(recordHeaderLen)
		if err != nil {
			return 0, err
		}
		if total, wellFormed := parseHeader(header); wellFormed && total >= recordHeaderLen && at+total <= size {
			if size-(at+total) < recordHeaderLen {
				return at, nil
			}
			if _, err := f.ReadAt(next, at+total); err != nil {
				return 0, err
			}
			if _, wellFormed := parseHeader(next); wellFormed {
				return at, nil
			}
		}
		_, _ = r.Discard(1) // it was just peeked at
	}
	return size, nil
}

// segmentNumber reads the second group of queueFileName.
func segmentNumber(s string) (int64, bool) {
	n, err := strconv.ParseInt(s, 10, 64)
	return n, err == nil
}
