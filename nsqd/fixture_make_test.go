package nsqd

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/nsqd/internal/broker"
	"github.com/millrace/millrace/nsqd/internal/edge/drain"
	"github.com/millrace/millrace/nsqd/internal/edge/legacy"
	"github.com/millrace/millrace/nsqd/internal/edge/metrics"
	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/httpapi"
)

const clusterState = "cluster.state"

var newFixture = flag.String("fixture", "", "write a data directory in today's format to this new `folder`")

// century outlasts every delay and window of a fixture.
const century = 100 * 365 * 24 * time.Hour

// TestMakeFixture writes a data directory with every kind of record and file.
// Run it when a format changes, and keep the result beside the older ones:
//
//	go test ./nsqd -run TestMakeFixture -fixture testdata/v3
//
// It runs in fake time, which starts with the year 2000, so whatever in it
// could expire with age already has. Name the topics that a format adds after it,
// as in "v2.ranks", so that they are listed last.
func TestMakeFixture(t *testing.T) {
	if *newFixture == "" {
		t.Skip("no -fixture was given")
	}
	o := testOptions(t)
	o.MaxReqTimeout, o.MaxBytesPerFile = century, 4<<10
	writeFile(t, filepath.Join(o.DataPath, "nsqd.dat"), `{"topics":[{"name":"imported","channels":[{"name":"c"}]}]}`)
	writeFile(t, filepath.Join(o.DataPath, "imported:c.diskqueue.000000.dat"),
		"\x00\x00\x00\x22"+"\x00\x00\x00\x00\x00\x00\x00\x07"+"\x00\x03"+"0123456789abcdef"+"from NSQ")
	writeFile(t, filepath.Join(o.DataPath, clusterState), "not a cluster's state")

	synctest.Test(t, func(t *testing.T) {
		m := startMaker(t, o)
		m.post("/policy/confirm", "") // or its damaged state would keep it from moving messages
		m.policies()
		m.orders()
		m.payments()
		m.cancels()
		m.ranks()
		m.others()
		m.must(m.release())
		m.must(os.RemoveAll(filepath.Join(o.DataPath, "nsq-originals"))) // Windows allows no colon in a name
		m.harm()
		m.rememberPeer()

		// The copy is of a running node, so what it has touched is left as by a kill.
		m = startMaker(t, o)
		m.names()
		m.post("/mpub?topic=killed", "finished\nin flight\nready")
		m.answer("fin", "topic=killed&channel=c", "")
		m.post("/channel/pull?topic=killed&channel=c", "")
		m.writeAhead()
		m.post("/drain?exit=false", "")
		time.Sleep(100 * time.Millisecond)
		m.post("/pub?topic=payments&commit=late", "")
		m.post("/topic/delete?topic=unsaved", "")
		synctest.Wait()
		m.must(os.CopyFS(*newFixture, os.DirFS(o.DataPath)))
		m.must(m.release())
		m.interrupt(*newFixture)
	})
}

// A maker is a daemon that serves no socket, as one would stop fake time.
type maker struct {
	*Daemon
	t   *testing.T
	api http.Handler
}

// unsynced is a directory that has yet to hear from the cluster about the
// topic "provisional".
type unsynced struct{ broker.Directory }

func (u unsynced) Channels(topic string) (names []string, settled bool) {
	if topic == "provisional" {
		return nil, false
	}
	return u.Directory.Channels(topic)
}

func startMaker(t *testing.T, o Options) *maker {
	d, err := New(o)
	m := &maker{Daemon: d, t: t}
	m.must(err)
	measured := metrics.New()
	c := d.brokerOptions(measured)
	c.Directory = unsynced{c.Directory}
	m.must(legacy.TakeOver(t.Context(), legacy.Options{FS: c.FS, Dir: c.Dir, Logger: c.Logger, SegmentBytes: c.SegmentBytes}))
	b, err := node.Open(c)
	m.must(err)
	d.broker.Store(b)
	drainer, err := drain.New(drain.Options{FS: c.FS, Dir: c.Dir, Logger: c.Logger, Broker: b, Cluster: d.registry.Member()})
	m.must(err)
	d.drainer.Store(drainer)
	m.must(d.registry.Start())
	m.api, _ = d.routes(b, &stats.Source{Broker: b}, measured, new(httpapi.Denials))
	return m
}

func (m *maker) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *maker) do(method, target, body string) []byte {
	m.t.Helper()
	r, w := httptest.NewRequestWithContext(m.t.Context(), method, "http://localhost"+target, strings.NewReader(body)), httptest.NewRecorder()
	r.RemoteAddr = "127.0.0.1:1"
	if m.api.ServeHTTP(w, r); w.Code != http.StatusOK {
		m.t.Fatalf("%s %s: %d %s", method, target, w.Code, w.Body)
	}
	return w.Body.Bytes()
}

func (m *maker) post(target, body string) []byte {
	m.t.Helper()
	return m.do(http.MethodPost, target, body)
}

// answer pulls a channel's next message, and sends fin or req for it.
func (m *maker) answer(verb, channel, more string) {
	m.t.Helper()
	var pulled struct{ Messages []struct{ Receipt string } }
	m.must(json.Unmarshal(m.post("/channel/pull?wait=1s&"+channel, ""), &pulled))
	m.post(fmt.Sprintf("/channel/%s?%s&receipt=%s%s", verb, channel, pulled.Messages[0].Receipt, more), "")
}

func (m *maker) policies() {
	for _, p := range [][2]string{
		{"topic=payments", fmt.Sprintf(`{"dedup_window":%q,"prepare_ttl":%q}`, century, century)},
		{"topic=History", fmt.Sprintf(`{"retention":%q}`, century)},
		{"topic=orders&channel=mail", `{"max_attempts":1}`},
		{"topic=events&channel=europe", `{"bind":["eu.*"]}`},
		{"topic=events&channel=copy", `{"forward_to":"archive"}`},
		{"topic=v2.cancels", fmt.Sprintf(`{"retention":%q}`, century)},
		{"topic=v2.ranks&channel=fair", `{"fair":true}`},
		{"topic=deleted", `{"paused":true}`},
	} {
		m.do(http.MethodPut, "/policy?"+p[0], p[1])
	}
	m.do(http.MethodDelete, "/policy?topic=deleted", "")
}

// orders has a rewritten segment, delays, a dead letter and a redriven one.
func (m *maker) orders() {
	const mail, billing = "topic=orders&channel=mail", "topic=orders&channel=billing"
	m.post("/topic/create?topic=orders", "")
	m.post("/channel/create?"+billing, "")
	m.post("/mpub?topic=orders", "done\nstraggler\nredriven\ndead\ndone")
	for _, verb := range []string{"fin", "fin", "req", "req", "fin"} {
		m.answer(verb, mail, "")
	}
	m.answer("fin", billing, "")
	m.answer("req", billing, "&delay="+century.String())
	for range 3 {
		m.answer("fin", billing, "")
	}
	time.Sleep(time.Second)
	m.post("/topic/trim?topic=orders&before=newest", "")
	m.post("/channel/redrive?limit=1&"+mail, "")

	m.post(fmt.Sprint("/pub?topic=orders&defer=", century.Milliseconds()), "deferred")
	m.post("/pub?topic=orders&to=billing&key=k&h.tenant=acme&reply_to=replies&corr=7", "tagged")
	m.post("/mpub?topic=orders&format=json", `[{"body":"joined"},{"body_base64":"/wA=","options":{"key":"binary"}}]`)
	m.post("/channel/pause?"+billing, "")
}

// payments has a dedup id and a commit whose segment is gone, and staged messages.
func (m *maker) payments() {
	const books = "topic=payments&channel=books"
	m.post("/pub?topic=payments&dedup=old", "finished")
	for _, token := range []string{"committed", "aborted", "late"} {
		m.post("/pub?topic=payments&prepare="+token, token)
	}
	m.post("/mpub?topic=payments&prepare=staged&key=k&defer=1", "staged 1\nstaged 2")
	m.post("/pub?topic=payments&commit=committed", "")
	m.post("/pub?topic=payments&abort=aborted", "")
	m.answer("fin", books, "")
	m.answer("fin", books, "")
	m.post("/topic/trim?topic=payments&before=newest", "")
	m.post("/pub?topic=payments&dedup=new", "deduplicated")
}

// cancels has a cancelled message, and the gap that an erased one has left.
func (m *maker) cancels() {
	m.post("/topic/create?topic=v2.cancels", "")
	m.post("/channel/create?topic=v2.cancels&channel=c", "")
	for _, key := range []string{"first", "erased", "cancelled", "last"} {
		m.post("/pub?topic=v2.cancels&key="+key, key+" body")
	}
	m.post("/topic/cancel?topic=v2.cancels&key=erased&erase=true", "")
	m.post("/topic/cancel?topic=v2.cancels&key=cancelled", "")
}

// ranks has priorities, and a fair channel that one key has flooded.
func (m *maker) ranks() {
	m.post("/pub?topic=v2.ranks&priority=low", "low")
	m.post("/mpub?topic=v2.ranks&key=flood", "flood 1\nflood 2")
	m.post("/pub?topic=v2.ranks&key=other", "other")
	m.post("/pub?topic=v2.ranks&priority=high", "high")
	m.post("/channel/create?topic=v2.ranks&channel=fair", "")
}

func (m *maker) others() {
	// A segment with both indexes, retained and replayed.
	m.post("/mpub?topic=History&key=k", "first\n"+strings.Repeat("x", 64<<10))
	m.post("/pub?topic=History", "last")
	for range 3 {
		m.answer("fin", "topic=History&channel=Reader", "")
	}
	m.post("/channel/seek?topic=History&channel=Reader&to=seq:2", "")
	m.do(http.MethodGet, "/topic/find?topic=History&key=k", "")

	m.post("/pub?topic=events&key=eu.paid", "european")
	m.post("/pub?topic=events&key=us.paid", "american")

	// A paused topic whose name no directory can have, with a void in its log.
	m.post("/pub?topic=..", "emptied")
	m.post("/topic/empty?topic=..", "")
	m.post("/topic/pause?topic=..", "")
	m.post("/pub?topic=..", "held back")

	for _, body := range []string{"before", "flipped", "after"} {
		m.post("/pub?topic=harmed", body)
	}
	m.answer("fin", "topic=harmed&channel=c", "")

	m.post("/topic/create?topic=deleted", "")
	m.post("/topic/delete?topic=deleted", "")
	time.Sleep(2 * time.Second)
}

// names adds the entries that other members write, and topics that are half made.
func (m *maker) names() {
	member, other := m.registry.Member(), cluster.Node{BroadcastAddress: "127.0.0.1", TCPPort: 2, HTTPPort: 3}
	registration, err := member.Register(other)
	m.must(err)
	m.must(registration.Add("tombstoned", ""))
	m.must(member.Tombstone("tombstoned", other.HTTPAddress(), time.Hour))
	m.must(member.DeleteName("purged", ""))
	m.must(member.CreateName("brief#ephemeral", ""))

	m.post("/pub?topic=provisional", "unsynced")
	m.post("/channel/create?topic=provisional&channel=c", "")
	m.must(member.CreateName("expecting", "c"))
	m.post("/topic/create?topic=expecting", "")
	m.post("/topic/create?topic=unsaved", "")
	time.Sleep(1500 * time.Millisecond) // the names are saved, and the next save is not near
}

// writeAhead publishes to two topics in turn, which the write-ahead log then copies.
func (m *maker) writeAhead() {
	m.post("/topic/create?topic=v2.logged", "")
	m.post("/channel/create?topic=v2.logged&channel=c", "")
	m.post("/pub?topic=v2.company", "company")
	m.post("/pub?topic=v2.logged", "copied")
}

func (m *maker) edit(path string, change func([]byte) []byte) {
	m.t.Helper()
	data, err := os.ReadFile(path)
	m.must(err)
	writeFile(m.t, path, string(change(data)))
}

// harm damages a record and a journal, for the next start to set aside.
func (m *maker) harm() {
	dir := filepath.Join(m.dir, "topics", "topic-harmed.d")
	m.edit(filepath.Join(dir, "00000000000000000001.seg"), func(b []byte) []byte { b[bytes.Index(b, []byte("flipped"))] ^= 1; return b })
	m.edit(filepath.Join(dir, "channel-c.journal"), func(b []byte) []byte { clear(b); return b })
}

// rememberPeer plants a peer for the next start to save again: to meet one
// would take a socket.
func (m *maker) rememberPeer() {
	const checksumAt, checkedFrom = 8, 12
	peers := fmt.Appendf(nil, `"peers":[{"identity":"rememberedpeer00","address":"127.0.0.1:1","seen":%q}]`, time.Now().UTC().Format(time.RFC3339))
	m.edit(filepath.Join(m.dir, clusterState), func(b []byte) []byte {
		b = bytes.Replace(b, []byte(`"peers":null`), peers, 1)
		binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
		return b
	})
}

// interrupt leaves in dir what a kill does in the middle of deleting a topic,
// replacing a journal and appending a record, and what a power cut does to a
// message that is synced only in the write-ahead log.
func (m *maker) interrupt(dir string) {
	topics := filepath.Join(dir, "topics")
	m.must(os.CopyFS(filepath.Join(topics, "deleted-0123456789abcdef"), os.DirFS(filepath.Join(topics, "topic-archive.d"))))
	writeFile(m.t, filepath.Join(topics, "topic-killed.d", "channel-c.journal.tmp"), "MRJL")
	const firstSegment, firstRecord, torn = "00000000000000000001.seg", 56, 20
	m.edit(filepath.Join(topics, "topic-killed.d", firstSegment), func(b []byte) []byte { return append(b, b[firstRecord:][:torn]...) })
	m.edit(filepath.Join(topics, "topic-v2.logged.d", firstSegment), func(b []byte) []byte { return b[:firstRecord] })
}
