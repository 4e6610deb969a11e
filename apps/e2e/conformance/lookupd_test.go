package conformance

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

// A peer plays an nsqd that registers over V1.
type peer struct {
	*rig.Wire
	t    *testing.T
	host string // what it announces; never dialled
}

func dialV1(t *testing.T, d *rig.Daemon) peer {
	t.Helper()
	p := peer{rig.DialWire(t, d.TCP), t, rig.Name(t) + ".invalid"}
	p.Write("  V1")
	return p
}

// register returns a peer that has identified itself and registered names, each
// "topic" or "topic channel".
func register(t *testing.T, d *rig.Daemon, names ...string) peer {
	t.Helper()
	p := dialV1(t, d)
	p.identify(p.identity())
	for _, name := range names {
		p.do("REGISTER " + name)
	}
	return p
}

func (p peer) identity() rig.Object {
	return rig.Object{"broadcast_address": p.host, "hostname": "host", "tcp_port": 1, "http_port": 2, "version": "1.2.1"}
}

func (p peer) identify(identity rig.Object) rig.Object {
	p.t.Helper()
	p.SendBody("IDENTIFY", identity.String())
	return rig.ParseObject(p.t, p.Packet())
}

func (p peer) do(command string) {
	p.t.Helper()
	p.Send(command)
	if reply := p.Packet(); reply != "OK" {
		p.t.Fatalf("%s: got %q, want OK", command, reply)
	}
}

func (p peer) expectFatal(want string) {
	p.t.Helper()
	if got := p.Packet(); got != want {
		p.t.Errorf("got %q, want %q", got, want)
	}
	p.ExpectClosed()
}

// in returns the peer's entry in a daemon's /nodes, or nil.
func (p peer) in(d *rig.Daemon) rig.Object {
	return d.Get(p.t, "/nodes").JSON().Find("producers", "broadcast_address", p.host)
}

// awaitLookup waits until a topic has so many producers, and these channels.
func awaitLookup(t *testing.T, d *rig.Daemon, topic string, producers int, channels ...string) {
	t.Helper()
	d.Await(t, "/lookup?topic="+topic, rig.Object{
		"producers": slices.Repeat([]rig.Object{{}}, producers), "channels": append(rig.Set{}, channels...),
	})
}

func TestV1Errors(t *testing.T) {
	cases := []struct {
		name       string
		identified bool
		send, want string
	}{
		{"unknown command", false, "NOP\n", "E_INVALID invalid command NOP"},
		{"empty command", false, "\n", "E_INVALID invalid command "},
		{"IDENTIFY not JSON", false, withBody("IDENTIFY", "{"), "E_BAD_BODY IDENTIFY failed to decode JSON body"},
		{"IDENTIFY twice", true, withBody("IDENTIFY", "{}"), "E_INVALID cannot IDENTIFY again"},
		{"REGISTER first", false, "REGISTER t\n", "E_INVALID client must IDENTIFY"},
		{"REGISTER nothing", true, "REGISTER\n", "E_INVALID REGISTER insufficient number of params"},
		{"REGISTER bad topic", true, "REGISTER ! !\n", "E_BAD_TOPIC REGISTER topic name '!' is not valid"},
		{"REGISTER bad channel", true, "REGISTER t !\n", "E_BAD_CHANNEL REGISTER channel name '!' is not valid"},
		{"UNREGISTER first", false, "UNREGISTER t\n", "E_INVALID client must IDENTIFY"},
		{"UNREGISTER nothing", true, "UNREGISTER\n", "E_INVALID UNREGISTER insufficient number of params"},
		{"UNREGISTER bad topic", true, "UNREGISTER !\n", "E_BAD_TOPIC UNREGISTER topic name '!' is not valid"},
		{"UNREGISTER bad channel", true, "UNREGISTER t !\n", "E_BAD_CHANNEL UNREGISTER channel name '!' is not valid"},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := lookupd(t, kit)
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) {
				p := dialV1(t, d)
				if tc.identified {
					p.identify(p.identity())
				}
				p.Write(tc.send)
				p.expectFatal(tc.want)
			})
		}
		for _, field := range []string{"broadcast_address", "tcp_port", "http_port", "version"} {
			t.Run("IDENTIFY without "+field, func(t *testing.T) {
				p := dialV1(t, d)
				identity := p.identity()
				delete(identity, field)
				p.SendBody("IDENTIFY", identity.String())
				p.expectFatal("E_BAD_BODY IDENTIFY missing fields")
			})
		}

		for sent, missing := range map[string]string{"\x00": "body size", rig.Int32(10) + "{": "body"} {
			cut := dialV1(t, d)
			cut.Write("IDENTIFY\n" + sent)
			cut.CloseWrite()
			cut.expectFatal("E_BAD_BODY IDENTIFY failed to read " + missing)
		}

		v2 := peer{Wire: rig.DialWire(t, d.TCP), t: t}
		v2.Write("  V2")
		v2.expectFatal("E_BAD_PROTOCOL")
	})
}

func TestV1Registration(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d, topic := lookupd(t, kit), rig.Name(t)
		p := dialV1(t, d)
		p.do("PING")
		p.identify(p.identity()).Expect(t, rig.Object{
			"broadcast_address": d.Process.Host(), "hostname": hostname(t), "version": "1.3.0",
			"tcp_port": rig.Port(d.TCP), "http_port": rig.Port(d.HTTP),
		})
		p.in(d).Expect(t, rig.Object{"topics": rig.Set{}, "tombstones": []bool{}})

		p.do("  REGISTER " + topic + " a surplus \r")
		p.do("REGISTER " + topic + " a")
		p.do("REGISTER " + topic + " b")
		entry := p.identity()
		entry["remote_address"] = p.LocalAddr()
		d.Get(t, "/lookup?topic="+topic).JSON().Expect(t, rig.Object{"channels": rig.Set{"a", "b"}, "producers": []rig.Object{entry}})
		d.Get(t, "/channels?topic="+topic).JSON().Expect(t, rig.Object{"channels": rig.Set{"a", "b"}})
		entry["topics"], entry["tombstones"] = rig.Set{topic}, []bool{false}
		p.in(d).Expect(t, entry)

		other := register(t, d, topic+" a", topic+" b", topic+" own")
		p.do("UNREGISTER " + topic + " a")
		awaitLookup(t, d, topic, 2, "a", "b", "own")
		p.do("UNREGISTER " + topic)
		awaitLookup(t, d, topic, 1, "a", "b", "own")

		// Names outlive their producers.
		other.Close()
		rig.Until(t, "the closed peer leaves /nodes", func() bool { return other.in(d) == nil })
		awaitLookup(t, d, topic, 0, "a", "b", "own")
	})
}

func TestLookupOfEveryTopic(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := kit.Lookupd(t)
		d.Get(t, "/lookup?topic=*").Fails(404, "TOPIC_NOT_FOUND")
		register(t, d, "a x", "b y")
		register(t, d, "c")
		register(t, d)
		awaitLookup(t, d, "*", 2, "x", "y")
		rig.ExpectSame(t, d.Get(t, "/channels?topic=*").JSON().Strings("channels"), []string{"x", "y"})
	})
}

func TestV1EphemeralNames(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d, topic := lookupd(t, kit), rig.Name(t)+"#ephemeral"
		channel := topic + " c#ephemeral"
		first, second := register(t, d, channel), register(t, d, channel)
		first.do("UNREGISTER " + channel)
		awaitLookup(t, d, topic, 2, "c#ephemeral")
		second.do("UNREGISTER " + channel)
		awaitLookup(t, d, topic, 2)
		first.do("UNREGISTER " + topic)
		awaitLookup(t, d, topic, 1)
		second.do("UNREGISTER " + topic)
		d.Get(t, "/lookup?topic="+topic).Fails(404, "TOPIC_NOT_FOUND")
	})
}

func TestInactiveProducer(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d, since := kit.Lookupd(t, "--inactive-producer-timeout=1s"), time.Now()
		p := register(t, d, "t")
		rig.Until(t, "a node that only registers is hidden", func() bool {
			p.do("REGISTER t")
			return p.in(d) == nil
		})
		expectWaited(t, since, time.Second)
		awaitLookup(t, d, "t", 0)
		rig.Until(t, "PING restores it", func() bool {
			p.do("PING")
			return p.in(d) != nil
		})
	})
}

func (p peer) tombstone(d *rig.Daemon, topic string) {
	p.t.Helper()
	d.Post(p.t, "/topic/tombstone?topic="+topic+"&node="+p.host+":2", "").Is("")
}

func TestTombstone(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d, topic, spared := lookupd(t, kit), rig.Name(t), rig.Name(t)
		p, other := register(t, d, topic, spared), register(t, d, topic)
		d.Post(t, "/topic/tombstone?topic="+topic+"&node="+p.host+":1", "").Is("") // not its HTTP port
		awaitLookup(t, d, topic, 2)

		p.tombstone(d, topic)
		p.do("REGISTER " + topic)
		d.Get(t, "/lookup?topic="+topic).JSON().Expect(t, rig.Object{"producers": []rig.Object{other.identity()}})
		awaitLookup(t, d, spared, 1)
		entry := p.in(d)
		buriedFirst := slices.Index(entry.Strings("topics"), topic) == 0
		entry.Expect(t, rig.Object{"topics": rig.Set{topic, spared}, "tombstones": []bool{buriedFirst, !buriedFirst}})

		p.do("UNREGISTER " + topic)
		p.do("REGISTER " + topic)
		awaitLookup(t, d, topic, 2)
	})
}

func TestTombstoneExpires(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := kit.Lookupd(t, "--config="+rig.File(t, "nsqlookupd.cfg", "tombstone_lifetime = 300"))
		p, since := register(t, d, "t"), time.Now()
		p.tombstone(d, "t")
		awaitLookup(t, d, "t", 1)
		expectWaited(t, since, 300*time.Millisecond)
	})
}

func TestLookupdAdministration(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := kit.Lookupd(t)
		expectTopics := func(topics ...string) {
			t.Helper()
			d.Get(t, "/topics").JSON().Expect(t, rig.Object{"topics": append(rig.Set{}, topics...)})
		}
		expectTopics()
		d.Get(t, "/nodes").JSON().Expect(t, rig.Object{"producers": []rig.Object{}})
		d.Get(t, "/channels?topic=a").JSON().Expect(t, rig.Object{"channels": rig.Set{}})

		d.Post(t, "/topic/create?topic=a", "").Is("")
		d.Post(t, "/channel/create"+on("b", "c"), "").Is("")
		expectTopics("a", "b")
		awaitLookup(t, d, "a", 0)
		awaitLookup(t, d, "b", 0, "c")

		p := register(t, d, "b c", "b d")
		// Millrace lists again what a node still holds a few seconds later, so a
		// stalled machine may have to delete again.
		rig.Eventually(t, func() error {
			d.Post(t, "/channel/delete"+on("b", "c"), "").Is("")
			return d.Get(t, "/lookup?topic=b").JSON().Match(rig.Object{"producers": []rig.Object{{}}, "channels": rig.Set{"d"}})
		})
		rig.Eventually(t, func() error {
			for range 2 {
				d.Post(t, "/topic/delete?topic=b", "").Is("")
			}
			return errors.Join(
				d.Get(t, "/topics").JSON().Match(rig.Object{"topics": rig.Set{"a"}}),
				p.in(d).Match(rig.Object{"topics": rig.Set{}}))
		})
		p.do("REGISTER b")
		awaitLookup(t, d, "b", 1)

		d.Restart(t)
		expectTopics()
	})
}

func TestLookupdErrors(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := lookupd(t, kit)
		expectRefusals(t, d, "GET", "/lookup", noTopic, refusal{"topic=absent", "", 404, "TOPIC_NOT_FOUND"})
		expectRefusals(t, d, "GET", "/channels", noTopic)
		expectRefusals(t, d, "POST", "/topic/create", noTopic, refusal{"topic=!", "", 400, "INVALID_ARG_TOPIC"})
		expectRefusals(t, d, "POST", "/topic/delete", noTopic)
		expectRefusals(t, d, "POST", "/topic/tombstone", noTopic, refusal{"topic=t", "", 400, "MISSING_ARG_NODE"})
		expectRefusals(t, d, "POST", "/channel/create", badChannel...)
		expectRefusals(t, d, "POST", "/channel/delete", append(badChannel, refusal{"topic=absent&channel=c", "", 404, "CHANNEL_NOT_FOUND"})...)
	})
}

func TestLookupdDebug(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		d := kit.Lookupd(t)
		d.Create(t, "idle")
		p := register(t, d, "t c")
		p.tombstone(d, "t")

		entry := func(tombstoned bool) []rig.Object {
			o := p.identity()
			o["id"], o["tombstoned"], o["tombstoned_at"] = p.LocalAddr(), tombstoned, rig.AnyNumber
			return []rig.Object{o}
		}
		debug := d.Get(t, "/debug").JSON()
		debug.Expect(t, rig.Object{"client::": entry(false), "topic:t:": entry(true), "channel:t:c": entry(false), "topic:idle:": rig.Absent})
		for _, key := range []string{"last_update", "tombstoned_at"} {
			expectRecent(t, key, time.Unix(0, debug.List("topic:t:")[0].Int(key)))
		}
	})
}
