package replica_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/replica"
)

func frame(kind byte, payload string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...)
}

// TestForeignAndMalformedStreamsHarmNoVolume speaks as a node that has no copy,
// and as one that has.
func TestForeignAndMalformedStreamsHarmNoVolume(t *testing.T) {
	withVolume(t, 4, func(c *cluster) {
		noise := make([]byte, 300)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		hello := func(fields string) []byte { return frame('h', fmt.Sprintf(`{"volume":%q,%s}`, c.volume, fields)) }
		takeover := `"membership":{"index":9,"next_id":9,"members":[{"id":7,"node":"d","voter":true},{"id":8,"node":"b"}]}`
		openings := [][]byte{
			noise, frame('h', "{"), frame('h', `{"purpose":"join","volume":"../../x"}`), {'h', 0xff, 0xff, 0xff, 0xff},
			hello(`"purpose":"raft","from":3,"to":2,"start":{"stamp":99999}`),
			hello(`"purpose":"raft","from":2,"to":2`),
			hello(`"purpose":"fill","from":3,"to":2`),
			hello(`"purpose":"join","to":2,"founding":true,"membership":{"next_id":3,"members":[{"id":1,"node":"d","voter":true},{"id":2,"node":"b","voter":true}]}`),
			hello(`"purpose":"join","to":8,` + takeover),
			hello(`"purpose":"what"`),
		}
		for _, from := range c.nodes[2:] {
			for _, opening := range openings {
				for _, kind := range []byte("msgoe?") {
					conn, err := from.member.Dial(context.Background(), "b")
					c.must(err)
					_, err = conn.Write(append(opening[:len(opening):len(opening)], frame(kind, string(noise))...))
					c.must(err)
					c.must(conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond)))
					_, _ = io.Copy(io.Discard, conn)
					conn.Close()
					if s := c.nodes[1].status(); s.State != replica.InStep || s.Leader != "a" {
						c.Fatalf("after %q from %s: %+v", opening, from.self.ID, s)
					}
				}
				c.publish(1)
			}
		}
		c.awaitWhole()
	})
}
