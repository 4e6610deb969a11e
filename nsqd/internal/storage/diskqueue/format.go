package diskqueue

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
)

const (
	formatVersion = 2

	segmentMagic = "MILLRSEG"
	indexMagic   = "MILLRIDX"
	keysMagic    = "MILLRKEY"
	metaMagic    = "MILLRLOG"
	epochsMagic  = "MILLREPO"

	// Every file starts with a preamble: magic, version, and their checksum.
	// Its layout never changes, so a flipped bit cannot pass for a new version.
	preambleLen      = 16
	segmentHeaderLen = preambleLen + 40
	// Version 1 had no id base but that of the log.
	segmentHeaderLenV1 = segmentHeaderLen - 8
	checksumLen        = 4

	epochsName    = "log.epochs"
	segmentSuffix = ".seg"
	indexSuffix   = ".idx"
	keysSuffix    = ".key"
	rewriteSuffix = ".seg.tmp"
	asideSuffix   = ".damaged"

	// sectorLen is the smallest unit that a disk writes, and so can lose.
	sectorLen = 512
)

// MetaName is the file of a log's metadata.
const MetaName = "log.meta"

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// appendChecksum ends b with the checksum of b[from:].
func appendChecksum(b []byte, from int) []byte { return be.AppendUint32(b, checksum(b[from:])) }

// intact reports whether b ends with the checksum of the rest of it.
func intact(b []byte) bool {
	n := len(b) - checksumLen
	return n >= 0 && be.Uint32(b[n:]) == checksum(b[:n])
}

func appendPreamble(b []byte, magic string) []byte {
	return appendChecksum(be.AppendUint32(append(b, magic...), formatVersion), len(b))
}

// checkPreamble returns nil, errCorrupt or an [ErrNewerFormat].
func checkPreamble(b []byte, magic string) error {
	if len(b) < preambleLen || string(b[:len(magic)]) != magic || !intact(b[:preambleLen]) {
		return errCorrupt
	}
	if v := be.Uint32(b[len(magic):]); v > formatVersion {
		return fmt.Errorf("%w: its format is version %d, and this release reads up to %d", ErrNewerFormat, v, formatVersion)
	}
	return nil
}

// An identity tells one log from every other, even one of the same name.
type identity struct {
	base uint64 // the id base of its first epoch
	salt uint32 // seeds the checksums of record headers
}

func newIdentity() identity { return identity{base: NewIDBase(), salt: rand.Uint32()} }

type segmentHeader struct {
	identity
	first   uint64
	edition uint64 // random, so that an index fits only the file that it was made for
	idBase  uint64 // of its epoch
}

func (h segmentHeader) append(b []byte) []byte {
	start := len(b)
	b = appendPreamble(b, segmentMagic)
	b = be.AppendUint64(b, h.base)
	b = be.AppendUint32(b, h.salt)
	b = be.AppendUint64(b, h.first)
	b = be.AppendUint64(b, h.edition)
	b = be.AppendUint64(b, h.idBase)
	return appendChecksum(b, start)
}

// parseSegmentHeader returns the header that starts b, and its size.
func parseSegmentHeader(b []byte) (h segmentHeader, size int, err error) {
	if err := checkPreamble(b, segmentMagic); err != nil {
		return segmentHeader{}, 0, err
	}
	d := decoder{rest: b[preambleLen:]}
	h = segmentHeader{identity{d.uint64(), d.uint32()}, d.uint64(), d.uint64(), d.uint64()}
	size = segmentHeaderLen
	if version := be.Uint32(b[len(segmentMagic):]); version == 1 {
		h.idBase, size = h.base, segmentHeaderLenV1
	}
	if len(b) < size || !intact(b[:size]) {
		return segmentHeader{}, 0, errCorrupt
	}
	return h, size, nil
}

// nameDigits is the width of the sequence in a file's name, so that names sort.
const nameDigits = 20

func fileName(first uint64, suffix string) string {
	return fmt.Sprintf("%0*d%s", nameDigits, first, suffix)
}

func parseFileName(name, suffix string) (first uint64, ok bool) {
	digits, ok := strings.CutSuffix(name, suffix)
	if !ok || len(digits) != nameDigits {
		return 0, false
	}
	first, err := strconv.ParseUint(digits, 10, 63)
	return first, err == nil
}

// A decoder takes fields from the front of some bytes. Past their end it
// returns zeros and sets bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) take(n int) []byte {
	if len(d.rest) < n {
		d.rest, d.bad = nil, true
		return make([]byte, n)
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) uint32() uint32 { return be.Uint32(d.take(4)) }
func (d *decoder) uint64() uint64 { return be.Uint64(d.take(8)) }
func (d *decoder) int64() int64   { return int64(d.uint64()) }
func (d *decoder) bool() bool     { return d.take(1)[0] != 0 }

func (d *decoder) uvarint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 {
		d.rest, d.bad = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, 1)
	}
	return append(b, 0)
}
