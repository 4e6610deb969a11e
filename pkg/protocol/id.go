package protocol

import "encoding/binary"

// IDLength is the length of an [ID] on the wire.
const IDLength = 16

// An ID identifies a message. On the wire it is 16 lowercase hex digits.
type ID uint64

// String returns the wire form of id.
func (id ID) String() string { return string(AppendID(make([]byte, 0, IDLength), id)) }

// AppendID appends the wire form of id to dst.
func AppendID(dst []byte, id ID) []byte {
	dst = binary.BigEndian.AppendUint64(dst, digits(spread(uint32(id>>32))))
	return binary.BigEndian.AppendUint64(dst, digits(spread(uint32(id))))
}

// ParseID reads the wire form of an id, and reports whether b was exactly that.
func ParseID(b []byte) (ID, bool) {
	if len(b) != IDLength {
		return 0, false
	}
	highText, lowText := binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])
	high, low := nibbles(highText), nibbles(lowText)
	// Only real digits come back unchanged from the round trip.
	if digits(high) != highText || digits(low) != lowText {
		return 0, false
	}
	return ID(gather(high)<<32 | gather(low)), true
}

// Every delivery writes an id and every FIN reads one, so the functions below
// work on eight digits at once, one in each byte of a word.
const eachByte = 0x0101010101010101

// spread moves each nibble of v into a byte of its own.
func spread(v uint32) uint64 {
	x := uint64(v)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	return (x | x<<4) & (0x0f * eachByte)
}

// gather undoes spread.
func gather(x uint64) uint64 {
	x = (x | x>>4) & 0x00ff00ff00ff00ff
	x = (x | x>>8) & 0x0000ffff0000ffff
	return (x | x>>16) & 0xffffffff
}

// digits turns eight nibbles into their hex digits.
func digits(x uint64) uint64 {
	letters := (x + 6*eachByte) >> 4 & eachByte // 1 where the nibble is over 9
	return x + '0'*eachByte + letters*('a'-'0'-10)
}

// nibbles undoes digits. A byte that is no hex digit gives some nibble.
func nibbles(text uint64) uint64 {
	letters := text >> 6 & eachByte
	return (text&(0x0f*eachByte) + letters*9) & (0x0f * eachByte)
}
