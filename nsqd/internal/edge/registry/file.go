package registry

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"

	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

// fileName is the file in the data directory that holds the cluster's state:
//
//	8 bytes  magic
//	uint32   CRC-32C of the rest
//	uint32   format version
//	JSON     identity, entries and peers, as package cluster writes them
//
// Integers are big-endian. Every later version keeps the first three fields.
const fileName = "cluster.state"

const (
	fileMagic     = "MRCLUSTR"
	fileVersion   = 1
	headerSize    = len(fileMagic) + 4 + 4
	damagedSuffix = ".damaged"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("damaged")
)

func frame(version uint32, state []byte) []byte {
	b := append(make([]byte, 0, headerSize+len(state)), fileMagic+"\x00\x00\x00\x00"...)
	b = append(binary.BigEndian.AppendUint32(b, version), state...)
	binary.BigEndian.PutUint32(b[len(fileMagic):], crc32.Checksum(b[len(fileMagic)+4:], castagnoli))
	return b
}

func unframe(b []byte) ([]byte, error) {
	rest, ok := bytes.CutPrefix(b, []byte(fileMagic))
	if !ok || len(b) < headerSize {
		return nil, fmt.Errorf("%w: it has no header", errDamaged)
	}
	sum, version, state := binary.BigEndian.Uint32(rest), binary.BigEndian.Uint32(rest[4:]), rest[8:]
	switch {
	case sum != crc32.Checksum(rest[4:], castagnoli):
		return nil, fmt.Errorf("%w: its checksum is wrong", errDamaged)
	case version != fileVersion:
		return nil, fmt.Errorf("it has format version %d, and this nsqd reads version %d", version, fileVersion)
	case !json.Valid(state):
		return nil, fmt.Errorf("%w: it holds no JSON", errDamaged)
	}
	return state, nil
}

type stateFile struct {
	fs   vfs.FS
	path string
}

func (f stateFile) save(state []byte) error {
	return vfs.WriteFile(f.fs, f.path, frame(fileVersion, state))
}

// load returns the saved state, or none, and whether one has been lost: it is
// damaged, or missing though expected. A damaged file is set aside. The node
// then knows nothing, which its peers take as no news, not as deletions.
func (f stateFile) load(log *slog.Logger, expected bool) (state []byte, lost bool, err error) {
	state, err = vfs.ReadFile(f.fs, f.path)
	if err == nil {
		state, err = unframe(state)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if lost, err = expected, nil; lost {
			log.Error("GOSSIP: the saved policies and names are missing; only other members can restore them", "file", f.path)
		}
	case errors.Is(err, errDamaged):
		log.Error("GOSSIP: the saved policies and names are unreadable; only other members can restore them",
			"file", f.path, "kept_as", f.path+damagedSuffix, "err", err)
		lost, err = true, f.fs.Rename(f.path, f.path+damagedSuffix)
	}
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", f.path, err)
	}
	return state, lost, nil
}
