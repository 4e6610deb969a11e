package simulation

import (
	"encoding/binary"
	"fmt"
	"path"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// leaveStockFiles makes the data directory as stock NSQ leaves it, for the
// first start to import: a backlog in each of two channels, and one in their
// topic.
func (w *world) leaveStockFiles(fs vfs.FS) {
	must := func(err error) {
		if err != nil {
			w.failf("%v", err)
		}
	}
	must(fs.Mkdir(dataDir))
	must(fs.SyncDir("/"))
	write := func(name string, data []byte) { must(vfs.WriteFile(fs, path.Join(dataDir, name), data)) }

	write("nsqd.dat", []byte(`{"topics":[{"name":"old","channels":[{"name":"open"},{"name":"paused","paused":true}]}],"version":"1.3.0"}`))
	w.facts[exists(oldOpen)], w.facts[paused(oldPaused)] = true, true

	for _, queue := range []struct {
		name   string
		routes []route
	}{
		{"old:open", []route{oldOpen}},
		{"old:paused", []route{oldPaused}},
		{"old", []route{oldOpen, oldPaused}},
	} {
		b := w.newBatch("old", 3, 40, queue.routes)
		b.stored = onDisk()
		var segment []byte
		for i, m := range b.messages {
			for _, c := range m.claims {
				c.moved = true
			}
			frame := fmt.Sprintf("\x00\x00\x00\x00\x00\x00\x00\x01"+"\x00\x00"+"%016x%s", i, m.body) // time, attempts, id
			segment = append(binary.BigEndian.AppendUint32(segment, uint32(len(frame))), frame...)
		}
		write(queue.name+".diskqueue.000000.dat", segment)
		write(queue.name+".diskqueue.meta.dat", fmt.Appendf(nil, "%d\n0,0\n0,%d\n", len(b.messages), len(segment)))
	}
}
