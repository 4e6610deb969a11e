package journal

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// The layout of a journal is in docs/storage-journals.md.
const (
	magic   = "MRJL"
	version = 1

	// fileHeaderSize bytes start the file. They have the same layout in every
	// version, so that a newer version can be told from a flipped bit.
	fileHeaderSize  = 20
	frameHeaderSize = 16

	// MaxFrameBytes is the size of the largest frame.
	MaxFrameBytes = 1 << 30
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

type fileHeader struct {
	version     uint16
	kind        Kind
	snapshotEnd int64
}

func (h fileHeader) append(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, magic...)
	dst = be.AppendUint16(dst, h.version)
	dst = be.AppendUint16(dst, uint16(h.kind))
	dst = be.AppendUint64(dst, uint64(h.snapshotEnd))
	return be.AppendUint32(dst, checksum(dst[start:]))
}

func parseFileHeader(b []byte) (fileHeader, bool) {
	if string(b[:4]) != magic || be.Uint32(b[16:]) != checksum(b[:16]) {
		return fileHeader{}, false
	}
	return fileHeader{be.Uint16(b[4:]), Kind(be.Uint16(b[6:])), int64(be.Uint64(b[8:]))}, true
}

type frameHeader struct {
	size     int64
	unsynced int64 // how many bytes just before the frame were not durable when it was written
	checksum uint32
}

// appendFrameHeader appends the header of a frame that will lie at offset.
func appendFrameHeader(dst, frame []byte, offset, unsynced int64) []byte {
	start := len(dst)
	dst = be.AppendUint32(dst, uint32(len(frame)))
	dst = be.AppendUint32(dst, uint32(min(unsynced, math.MaxUint32)))
	dst = be.AppendUint32(dst, checksum(frame))
	return be.AppendUint32(dst, checksum(dst[start:])^uint32(offset))
}

// parseFrameHeader accepts a header only at the offset it was written for.
func parseFrameHeader(b []byte, offset int64) (frameHeader, bool) {
	h := frameHeader{int64(be.Uint32(b)), int64(be.Uint32(b[4:])), be.Uint32(b[8:])}
	return h, h.size <= MaxFrameBytes && be.Uint32(b[12:]) == checksum(b[:12])^uint32(offset)
}
