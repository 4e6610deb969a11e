package drain

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/storage/meta"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// service names the member call that carries parts.
	service = "handover"
	// wireVersion starts every part. A node refuses one that it does not know.
	wireVersion = 1
	// maxPartBytes keeps a part well within cluster.MaxCallBytes.
	maxPartBytes = 4 << 20
	// maxCargoBytes caps what a receiver assembles. The broker ends a shipment
	// at 8 MiB, so only a huge message comes near it.
	maxCargoBytes = 256 << 20
	// maxCargoMessages caps the memory that decoding takes. The broker ships
	// far fewer at a time.
	maxCargoMessages = 1 << 16

	partHeaderLen = 1 + 8 + 4 + 4
)

var errMalformed = errors.New("malformed handover")

// A part is a piece of an encoded cargo. On the wire it is the version, the id,
// the total and the offset, big-endian, and then the data.
type part struct {
	id            uint64 // the same for all parts of one cargo
	total, offset int
	data          []byte
}

func (p part) encode() []byte {
	b := append(make([]byte, 0, partHeaderLen+len(p.data)), wireVersion)
	b = binary.BigEndian.AppendUint64(b, p.id)
	b = binary.BigEndian.AppendUint32(b, uint32(p.total))
	b = binary.BigEndian.AppendUint32(b, uint32(p.offset))
	return append(b, p.data...)
}

func decodePart(b []byte) (part, error) {
	if len(b) > 0 && b[0] != wireVersion {
		return part{}, fmt.Errorf("handover format %d is not known to this node, which speaks %d", b[0], wireVersion)
	} else if len(b) <= partHeaderLen {
		return part{}, errMalformed
	}
	total, offset, data := binary.BigEndian.Uint32(b[9:]), binary.BigEndian.Uint32(b[13:]), b[partHeaderLen:]
	if total > maxCargoBytes || int64(offset)+int64(len(data)) > int64(total) {
		return part{}, errMalformed
	}
	return part{binary.BigEndian.Uint64(b[1:]), int(total), int(offset), data}, nil
}

// A cargo is a shipment between nodes. On the wire it is a run of fields, each
// behind its length as a uvarint: the topic, the channel, "dead" or nothing, the
// audience with spaces between, and then each message's tags and body.
//
// A due time travels as what is left of the delay, so clocks need not agree.
type cargo struct {
	broker.Shipment
	// audience names channels that must exist before the messages are stored.
	audience []string
}

const deadMark = "dead"

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func encodeCargo(c cargo, now time.Time) []byte {
	var b, tags []byte
	mark := ""
	if c.Dead {
		mark = deadMark
	}
	for _, field := range []string{c.Topic, c.Channel, mark, strings.Join(c.audience, " ")} {
		b = appendField(b, field)
	}
	for _, m := range c.Messages {
		fields := meta.Meta{Timestamp: m.Timestamp, Attempts: m.Attempts, Keys: m.Keys, Headers: m.Headers, To: m.To}
		if m.Due.After(now) {
			fields.Delay = int64(m.Due.Sub(now))
		}
		tags = fields.Append(tags[:0])
		b = appendField(appendField(b, tags), m.Body)
	}
	return b
}

// decodeCargo returns a cargo whose bodies share memory with b.
func decodeCargo(b []byte, now time.Time) (cargo, error) {
	torn := false
	next := func() (field []byte) {
		size, n := binary.Uvarint(b)
		if torn = torn || n <= 0 || size > uint64(len(b)-n); !torn {
			field, b = b[n:][:size], b[n:][size:]
		}
		return field
	}
	var c cargo
	c.Topic, c.Channel = string(next()), string(next())
	c.Dead = string(next()) == deadMark
	c.audience = strings.Fields(string(next()))
	for len(b) > 0 && !torn && len(c.Messages) < maxCargoMessages {
		tags, err := meta.Decode(next())
		if err != nil {
			return cargo{}, err
		}
		m := broker.Transfer{Body: next(), Timestamp: tags.Timestamp, Attempts: tags.Attempts, Keys: tags.Keys, Headers: tags.Headers, To: tags.To}
		if tags.Delay > 0 {
			m.Due = now.Add(time.Duration(tags.Delay))
		}
		c.Messages = append(c.Messages, m)
	}
	if torn || len(b) > 0 {
		return cargo{}, errMalformed
	}
	unfit := func(name string) bool { return !protocol.ValidName(name) || protocol.IsEphemeral(name) }
	if unfit(c.Topic) || c.Channel != "" && unfit(c.Channel) || slices.ContainsFunc(c.audience, unfit) {
		return cargo{}, fmt.Errorf("%w: a name is ephemeral, or not valid", errMalformed)
	}
	return c, nil
}
