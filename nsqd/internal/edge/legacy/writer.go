package legacy

import (
	"bufio"
	"errors"
	"io"
	"os"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
	"github.com/millrace/millrace/pkg/protocol"
)

// stockSegmentBytes is NSQ's default --max-bytes-per-file.
const stockSegmentBytes = 100 << 20

// A queueWriter writes one of NSQ's queues.
type queueWriter struct {
	dir  directory
	name queueName
	meta queueMeta
	file vfs.File // nil between segments
	out  *bufio.Writer
}

func (w *queueWriter) add(m *broker.Transfer, id protocol.ID) error {
	size := int64(recordHeaderLen + len(m.Body))
	if w.meta.write.Offset+size > stockSegmentBytes {
		if err := w.seal(); err != nil {
			return err
		}
	}
	if w.file == nil {
		// O_EXCL, as names that differ only in case may be one file.
		file, err := w.dir.fs.Open(w.dir.join(w.name.segmentFile(w.meta.write.Segment)), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if err != nil {
			return err
		}
		w.file, w.out = file, bufio.NewWriterSize(io.NewOffsetWriter(file, 0), bufferBytes)
	}
	w.meta.depth++
	w.meta.write.Offset += size
	_, _ = w.out.Write(appendRecordHeader(w.out.AvailableBuffer(), m, id)) // the next Write repeats its error
	_, err := w.out.Write(m.Body)
	return err
}

// seal ends the open segment, if there is one.
func (w *queueWriter) seal() error {
	if w.file == nil {
		return nil
	}
	err := errors.Join(w.out.Flush(), w.file.Sync(), w.file.Close())
	w.file, w.out = nil, nil
	w.meta.write = position{Segment: w.meta.write.Segment + 1}
	return err
}

// close leaves the write position at the start of a new segment, so NSQ reads
// each of ours to its end, whatever its --max-bytes-per-file.
func (w *queueWriter) close() error {
	if err := w.seal(); err != nil {
		return err
	}
	return w.dir.write(w.name.metaFile(), w.meta.encode())
}
