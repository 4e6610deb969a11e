package tcp

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"log"
	"math/bits"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/nsqd/internal/node"

	"github.com/klauspost/compress/s2"
	"github.com/nsqio/go-nsq"
)

func TestIdentifyReply(t *testing.T) {
	t.Parallel()
	n := startNode(t, func(cfg *Config, _ *node.Options) { cfg.Snappy, cfg.Deflate, cfg.Zone = false, false, "z" })
	for request, wants := range map[string]string{
		`"short_id":"x"`: `"max_rdy_count":2500 "version":"1.3.0" "max_msg_timeout":900000 "msg_timeout":60000 "auth_required":false
			"output_buffer_size":16384 "output_buffer_timeout":250 "topology_zone":"z" "topology_region":""`,
		`"tls_v1":true,"snappy":true,"deflate":true,"deflate_level":2`:  `"tls_v1":false "snappy":false "deflate":false "deflate_level":6`,
		`"output_buffer_size":-1,"output_buffer_timeout":100`:           `"output_buffer_size":1, "output_buffer_timeout":0`,
		`"output_buffer_timeout":-1,"msg_timeout":1000,"sample_rate":5`: `"output_buffer_timeout":0 "msg_timeout":1000, "sample_rate":5`,
	} {
		reply := n.dial(t, identify(`{"feature_negotiation":true,`+request+"}")).expect("{")
		for want := range strings.FieldsSeq(wants) {
			if !strings.Contains(reply, want) || !json.Valid([]byte(reply)) {
				t.Errorf("%s: %s lacks %s", request, reply, want)
			}
		}
	}
}

func TestGoNSQThroughEveryUpgrade(t *testing.T) {
	t.Parallel()
	serverTLS, clientTLS := tlsConfigs(t)
	for _, layers := range []string{"plain", "tls", "snappy", "deflate", "tls+snappy", "tls+deflate"} {
		t.Run(layers, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, func(cfg *Config, _ *node.Options) { cfg.TLS = serverTLS })
			cfg, quiet := nsq.NewConfig(), log.New(io.Discard, "", 0)
			cfg.DialTimeout, cfg.WriteTimeout, cfg.TlsConfig, cfg.DeflateLevel = patience, patience, clientTLS, 1
			cfg.TlsV1, cfg.Snappy, cfg.Deflate = strings.Contains(layers, "tls"), strings.Contains(layers, "snappy"), strings.Contains(layers, "deflate")

			bodies := [][]byte{[]byte("small"), bytes.Repeat([]byte("large"), 14000), []byte("last")}
			producer, err := nsq.NewProducer(n.addr.String(), cfg)
			check(t, err)
			producer.SetLogger(quiet, nsq.LogLevelError)
			defer producer.Stop()
			check(t, producer.MultiPublish("t", bodies))
			if p := n.Producers()[0]; (p.TLS != nil) != cfg.TlsV1 || p.Snappy != cfg.Snappy || p.Deflate != cfg.Deflate {
				t.Errorf("stats show %+v", p)
			}

			consumer, err := nsq.NewConsumer("t", "c", cfg)
			check(t, err)
			consumer.SetLogger(quiet, nsq.LogLevelError)
			received := make(chan []byte, len(bodies))
			consumer.AddHandler(nsq.HandlerFunc(func(m *nsq.Message) error { received <- m.Body; return nil }))
			check(t, consumer.ConnectToNSQD(n.addr.String()))
			defer consumer.Stop()
			for _, want := range bodies {
				select {
				case got := <-received:
					if !bytes.Equal(got, want) {
						t.Errorf("got %.20q, want %.20q", got, want)
					}
				case <-time.After(patience):
					t.Fatal("a message did not arrive")
				}
			}
			eventually(t, "all are finished", func() bool { return n.channel().InFlight == 0 })
		})
	}
}

func TestTLSRequired(t *testing.T) {
	t.Parallel()
	serverTLS, clientTLS := tlsConfigs(t)
	n := startNode(t, func(cfg *Config, _ *node.Options) { cfg.TLS, cfg.TLSRequired = serverTLS, true })
	n.dial(t, identify("{}"), "NOP\n").expect("OK", "E_INVALID")

	upgrade := identify(`{"feature_negotiation":true,"tls_v1":true}`)
	c := n.dial(t, upgrade, pub("t", "sent in the clear"))
	c.expect("{")
	eventually(t, "the handshake fails", func() bool { _, _, err := c.readFrame(); return err != nil })

	c = n.dial(t, upgrade)
	c.expect("{")
	c.Conn = tls.Client(c.Conn, clientTLS)
	c.expect("OK")
	c.send(upgrade, pub("t", "x"), "WHAT\n")
	if reply := c.expect("{"); !strings.Contains(reply, `"tls_v1":false`) {
		t.Errorf("TLS was granted twice: %s", reply)
	}
	c.expect("OK", "E_INVALID")
	c.expectEOF()
	if got := n.stored(); got != 1 {
		t.Errorf("%d messages were stored, want only the one sent inside TLS", got)
	}
}

// Some encoders compress a block even if that makes it longer.
func TestSnappyChunkMayOutgrowItsBlock(t *testing.T) {
	t.Parallel()
	body := strings.Repeat("x", snappyBlock-len(pub("t", "")))
	block := []byte(pub("t", body))
	checksum := bits.RotateLeft32(crc32.Checksum(block, crc32.MakeTable(crc32.Castagnoli)), -15) + 0xa282ead8
	chunk := binary.AppendUvarint(binary.LittleEndian.AppendUint32(nil, checksum), snappyBlock)
	for literal := range slices.Chunk(block, 6) { // a tag for every 6 bytes is snappy's worst case
		chunk = append(append(chunk, byte(len(literal)-1)<<2), literal...)
	}
	header := binary.LittleEndian.AppendUint32([]byte("\xff\x06\x00\x00sNaPpY"), uint32(len(chunk))<<8)

	c := startNode(t, nil).dial(t, identify(`{"feature_negotiation":true,"snappy":true}`), string(header), string(chunk))
	c.expect("{")
	c.Conn = readFrom{c.Conn, s2.NewReader(c.Conn)}
	c.expect("OK", "OK")
}

// pynsq starts a new snappy stream for each command.
func TestSnappyPipelinedAndRestarted(t *testing.T) {
	t.Parallel()
	compress := func(command string) string {
		var out strings.Builder
		w := s2.NewWriter(&out, s2.WriterSnappyCompat(), s2.WriterConcurrency(1))
		_, err := io.WriteString(w, command)
		check(t, err)
		check(t, w.Close())
		return out.String()
	}
	c := startNode(t, nil).dial(t, identify(`{"feature_negotiation":true,"snappy":true}`), compress(pub("t", "a")), compress(pub("t", "b")))
	c.expect("{")
	c.Conn = readFrom{c.Conn, s2.NewReader(c.Conn, s2.ReaderMaxBlockSize(snappyBlock))}
	c.expect("OK", "OK", "OK")
}
