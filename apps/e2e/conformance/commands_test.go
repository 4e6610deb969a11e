package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestBadMagic(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, magic := range []string{"  V1", "  v2", "GET "} {
			c := rig.DialRaw(t, plain(t, kit).TCP)
			c.Write(magic)
			if text := c.ExpectError("E_BAD_PROTOCOL"); text != "E_BAD_PROTOCOL" {
				t.Errorf("magic %q: got %q, want the bare code", magic, text)
			}
			c.ExpectClosed()
		}
	})
}

// A state is how far a connection has come before the command under test.
type state int

const (
	initial state = iota
	subscribed
	closing
)

func (s state) enter(t *testing.T, node *rig.Daemon) *rig.Conn {
	c := node.Dial(t)
	if s >= subscribed {
		c.Sub(rig.Name(t), "c", 0)
	}
	if s >= closing {
		c.Send("CLS")
		c.Expect("CLOSE_WAIT")
	}
	return c
}

func TestFatalErrors(t *testing.T) {
	const id = rig.UnknownID
	tooLong := bytesOf(65)
	cases := []struct {
		name       string
		state      state
		send, want string
	}{
		{"unknown command", initial, "HELLO\n", "E_INVALID invalid command HELLO"},
		{"empty command", initial, "\n", "E_INVALID invalid command "},
		{"lower-case command", initial, "nop\n", "E_INVALID invalid command nop"},
		{"leading space", initial, " NOP\n", "E_INVALID invalid command "},

		{"RDY before SUB", initial, "RDY 1\n", "E_INVALID cannot RDY in current state"},
		{"FIN before SUB", initial, "FIN " + id + "\n", "E_INVALID cannot FIN in current state"},
		{"REQ before SUB", initial, "REQ " + id + " 0\n", "E_INVALID cannot REQ in current state"},
		{"TOUCH before SUB", initial, "TOUCH " + id + "\n", "E_INVALID cannot TOUCH in current state"},
		{"CLS before SUB", initial, "CLS\n", "E_INVALID cannot CLS in current state"},
		{"CLS twice", closing, "CLS\n", "E_INVALID cannot CLS in current state"},
		{"SUB twice", subscribed, "SUB t c\n", "E_INVALID cannot SUB in current state"},
		{"SUB after CLS", closing, "SUB t c\n", "E_INVALID cannot SUB in current state"},
		{"IDENTIFY after SUB", subscribed, withBody("IDENTIFY", "{}"), "E_INVALID cannot IDENTIFY in current state"},
		{"AUTH after SUB", subscribed, withBody("AUTH", "s"), "E_INVALID cannot AUTH in current state"},
		{"state is checked before names", subscribed, "SUB ! !\n", "E_INVALID cannot SUB in current state"},

		{"SUB without channel", initial, "SUB t\n", "E_INVALID SUB insufficient number of parameters"},
		{"SUB bad topic", initial, "SUB ! !\n", `E_BAD_TOPIC SUB topic name "!" is not valid`},
		{"SUB long topic", initial, "SUB " + tooLong + " c\n", `E_BAD_TOPIC SUB topic name "` + tooLong + `" is not valid`},
		{"SUB two spaces", initial, "SUB  t c\n", `E_BAD_TOPIC SUB topic name "" is not valid`},
		{"SUB bad channel", initial, "SUB t c/d\n", `E_BAD_CHANNEL SUB channel name "c/d" is not valid`},
		{"SUB long channel", initial, "SUB t " + bytesOf(55) + "#ephemeral\n", `E_BAD_CHANNEL SUB channel name "` + bytesOf(55) + `#ephemeral" is not valid`},
		{"SUB bare suffix", initial, "SUB t #ephemeral\n", `E_BAD_CHANNEL SUB channel name "#ephemeral" is not valid`},
		{"SUB other suffix", initial, "SUB t c#durable\n", `E_BAD_CHANNEL SUB channel name "c#durable" is not valid`},

		{"RDY not a number", subscribed, "RDY many\n", "E_INVALID RDY could not parse count many"},
		{"RDY negative", subscribed, "RDY -1\n", "E_INVALID RDY could not parse count -1"},
		{"RDY signed", subscribed, "RDY +1\n", "E_INVALID RDY could not parse count +1"},
		{"RDY too high", subscribed, fmt.Sprintln("RDY", maxRdyCount+1), "E_INVALID RDY count 51 out of range 0-50"},
		{"RDY with leading zeros", subscribed, "RDY 0051\n", "E_INVALID RDY count 51 out of range 0-50"},
		{"FIN without id", subscribed, "FIN\n", "E_INVALID FIN insufficient number of params"},
		{"FIN short id", subscribed, "FIN abc\n", "E_INVALID invalid message ID"},
		{"FIN long id", subscribed, "FIN " + id + "0\n", "E_INVALID invalid message ID"},
		{"REQ without delay", subscribed, "REQ " + id + "\n", "E_INVALID REQ insufficient number of params"},
		{"REQ counts its arguments first", subscribed, "REQ abc\n", "E_INVALID REQ insufficient number of params"},
		{"REQ short id", subscribed, "REQ abc 0\n", "E_INVALID invalid message ID"},
		{"REQ bad delay", subscribed, "REQ " + id + " -1\n", "E_INVALID REQ could not parse timeout -1"},
		{"TOUCH without id", subscribed, "TOUCH\n", "E_INVALID TOUCH insufficient number of params"},
		{"TOUCH short id", subscribed, "TOUCH abc\n", "E_INVALID invalid message ID"},

		{"PUB without topic", initial, "PUB\n", "E_INVALID PUB insufficient number of parameters"},
		{"PUB bad topic", initial, withBody("PUB é", "m"), `E_BAD_TOPIC PUB topic name "é" is not valid`},
		{"names are checked before the body", initial, withBody("PUB !", ""), `E_BAD_TOPIC PUB topic name "!" is not valid`},
		{"PUB empty", initial, withBody("PUB t", ""), "E_BAD_MESSAGE PUB invalid message body size 0"},
		{"PUB negative size", initial, "PUB t\n" + rig.Int32(-1), "E_BAD_MESSAGE PUB invalid message body size -1"},
		{"PUB too big", initial, withBody("PUB t", bytesOf(maxMsgSize+1)), "E_BAD_MESSAGE PUB message too big 101 > 100"},

		{"DPUB without delay", initial, "DPUB t\n", "E_INVALID DPUB insufficient number of parameters"},
		{"names are checked before numbers", initial, withBody("DPUB ! soon", "m"), `E_BAD_TOPIC DPUB topic name "!" is not valid`},
		{"DPUB bad delay", initial, withBody("DPUB t soon", ""), "E_INVALID DPUB could not parse timeout soon"},
		{"DPUB negative delay", initial, withBody("DPUB t -1", "m"), "E_INVALID DPUB could not parse timeout -1"},
		{"DPUB in a year", initial, withBody("DPUB t 31536000000", "m"), "E_INVALID DPUB timeout 31536000000 out of range 0-2592000000"},
		{"DPUB empty", initial, withBody("DPUB t 1", ""), "E_BAD_MESSAGE DPUB invalid message body size 0"},
		{"DPUB too big", initial, withBody("DPUB t 1", bytesOf(maxMsgSize+1)), "E_BAD_MESSAGE DPUB message too big 101 > 100"},

		{"MPUB without topic", initial, "MPUB\n", "E_INVALID MPUB insufficient number of parameters"},
		{"MPUB bad topic", initial, withBody("MPUB !", rig.Batch("m")), `E_BAD_TOPIC E_BAD_TOPIC MPUB topic name "!" is not valid`},
		{"MPUB empty", initial, withBody("MPUB t", ""), "E_BAD_BODY MPUB invalid body size 0"},
		{"MPUB too big", initial, "MPUB t\n" + rig.Int32(maxBodySize+1), "E_BAD_BODY MPUB body too big 501 > 500"},
		{"MPUB of none", initial, withBody("MPUB t", rig.Batch()), "E_BAD_BODY MPUB invalid message count 0"},
		{"MPUB of too many", initial, withBody("MPUB t", rig.Int32((maxBodySize-4)/5+1)), "E_BAD_BODY MPUB invalid message count 100"},
		{"MPUB empty message", initial, withBody("MPUB t", rig.Batch("long enough", "")), "E_BAD_MESSAGE MPUB invalid message(1) body size 0"},
		{"MPUB big message", initial, withBody("MPUB t", rig.Batch(bytesOf(maxMsgSize+1))), "E_BAD_MESSAGE MPUB message too big 101 > 100"},

		{"IDENTIFY empty", initial, withBody("IDENTIFY", ""), "E_BAD_BODY IDENTIFY invalid body size 0"},
		{"IDENTIFY too big", initial, "IDENTIFY\n" + rig.Int32(maxBodySize+1), "E_BAD_BODY IDENTIFY body too big 501 > 500"},
		{"IDENTIFY not JSON", initial, withBody("IDENTIFY", "{"), "E_BAD_BODY IDENTIFY failed to decode JSON body"},
		{"AUTH with argument", initial, withBody("AUTH s", "s"), "E_INVALID AUTH invalid number of parameters"},
		{"AUTH empty", initial, withBody("AUTH", ""), "E_BAD_BODY AUTH invalid body size 0"},
		{"AUTH too big", initial, "AUTH\n" + rig.Int32(maxBodySize+1), "E_BAD_BODY AUTH body too big 501 > 500"},
		{"AUTH without a server", initial, withBody("AUTH", "s"), "E_AUTH_DISABLED AUTH disabled"},
	}
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for _, tc := range cases {
			t.Run(tc.name, func(t *testing.T) {
				c := tc.state.enter(t, strict(t, kit))
				c.Write(tc.send)
				expectFatal(t, c, tc.want)
			})
		}
	})
}

func TestTruncatedBodies(t *testing.T) {
	size, count := rig.Int32(20), rig.Int32(2)
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for send, want := range map[string]string{
			"PUB t\n\x00":                              "E_BAD_MESSAGE PUB failed to read message body size",
			"PUB t\n" + size + "m":                     "E_BAD_MESSAGE PUB failed to read message body",
			"DPUB t 1\n" + size:                        "E_BAD_MESSAGE DPUB failed to read message body",
			"IDENTIFY\n":                               "E_BAD_BODY IDENTIFY failed to read body size",
			"IDENTIFY\n" + size + "{":                  "E_BAD_BODY IDENTIFY failed to read body",
			"AUTH\n" + size + "s":                      "E_BAD_BODY AUTH failed to read body",
			"MPUB t\n":                                 "E_BAD_BODY MPUB failed to read body size",
			"MPUB t\n" + size + "\x00":                 "E_BAD_BODY MPUB failed to read message count",
			"MPUB t\n" + size + count + size:           "E_BAD_MESSAGE MPUB failed to read message body",
			"MPUB t\n" + size + count + rig.Sized("m"): "E_BAD_MESSAGE MPUB failed to read message(1) body size",
		} {
			c := strict(t, kit).Dial(t)
			c.Write(send)
			c.CloseWrite()
			expectFatal(t, c, want)
		}
	})
}

// Clients leave the count out of an MPUB's size, or all but the bodies.
func TestBatchSizeMayBeInexact(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := strict(t, kit), rig.Name(t)
		c := node.Dial(t)
		var want []string
		for _, size := range []int{16, 12, 4, 1, 17, maxBodySize} {
			c.Write("MPUB " + topic + "\n" + rig.Int32(size) + rig.Batch("aa", "bb") + withBody("PUB "+topic, "next"))
			c.Expect("OK")
			c.Expect("OK")
			want = append(want, "aa", "bb", "next")
		}
		rig.ExpectSame(t, node.Subscribe(t, topic, "c", 1).Drain(len(want)), want)
	})
}

func TestSurvivableErrors(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		node.Publish(t, topic, "a", "b")
		holder := node.Subscribe(t, topic, "c", 2)
		finished, held := holder.Message(), holder.Message()
		holder.Fin(finished)

		other := node.Subscribe(t, topic, "c", 0)
		for c, ids := range map[*rig.Conn][]string{
			holder: {finished.ID, rig.UnknownID, "not-hexadecimal!"},
			other:  {held.ID},
		} {
			for _, id := range ids {
				c.Write("FIN " + id + "\nREQ " + id + " 0\nTOUCH " + id + "\n")
				reason := either(c == other, "client does not own message", "ID not in flight")
				for _, command := range []string{"FIN", "REQ", "TOUCH"} {
					expectError(t, c, fmt.Sprintf("E_%s_FAILED %[1]s %s failed %s", command, id, reason))
				}
			}
		}
		holder.Fin(held)
		holder.Sync()
	})
}

func TestCommandSyntax(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		c := node.Dial(t)
		c.Write("NOP\r\nNOP " + bytesOf(16000) + "\n")
		c.Write("SUB " + topic + " c surplus\r\n")
		c.Expect("OK")
		c.Pub(topic+" surplus", "a")
		c.SendBody("DPUB "+topic+" ", "an empty number is 0")
		c.Expect("OK")

		for _, b := range []byte(withBody("PUB "+topic, "byte by byte")) {
			c.Write(string(b))
		}
		c.Expect("OK")

		c.Send("RDY")
		node.AwaitChannel(t, topic, "c", onlyClient(rig.Object{"ready_count": 1}))
		rig.ExpectSame(t, c.Drain(3), []string{"a", "an empty number is 0", "byte by byte"})

		long := node.Dial(t)
		_ = long.TryWrite("NOP " + bytesOf(16384) + "\n") // it may be cut off midway
		long.ExpectClosed()
	})
}

func TestNames(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node := kit.NSQD(t)
		durable := []string{".", "..", "A", "a", "aZ09._-", bytesOf(64)}
		for _, name := range durable {
			node.Create(t, name, name)
			node.Dial(t).Pub(name, name)
		}
		ephemeral := bytesOf(54) + "#ephemeral"
		node.Subscribe(t, ephemeral, ephemeral, 0)

		node.Stop(t)
		node.Restart(t)
		for _, name := range durable {
			if m := node.Subscribe(t, name, name, 1).Message(); m.Body != name {
				t.Errorf("topic %q delivered %q", name, m.Body)
			}
		}
	})
}

func TestLimitsAreInclusive(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := strict(t, kit), rig.Name(t)
		most := slices.Repeat([]string{"m"}, (maxBodySize-4)/5)
		most[0] = "mm" // fills the body exactly

		c := node.Subscribe(t, topic, "c", maxRdyCount)
		c.Pub(topic, bytesOf(maxMsgSize))
		c.SendBody("MPUB "+topic, rig.Batch(most...))
		c.Expect("OK")
		rig.ExpectSame(t, c.Drain(len(most)+1), append(most, bytesOf(maxMsgSize)))
	})
}

func TestPipelinedPublishes(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		c := node.Dial(t)
		c.Write(withBody("PUB "+topic, "a") + "NOP\n" +
			withBody("MPUB "+topic, rig.Batch("b", "c")) +
			withBody("DPUB "+topic+" 0", "d") +
			withBody("MPUB "+topic, rig.Batch("rejected with its neighbour", "")) +
			withBody("PUB "+topic, "never read"))
		for range 3 {
			c.Expect("OK")
		}
		c.ExpectFatal("E_BAD_MESSAGE")
		node.Topic(t, topic).Expect(t, rig.Object{"message_count": 4})
		rig.ExpectSame(t, node.Subscribe(t, topic, "c", 1).Drain(4), []string{"a", "b", "c", "d"})
	})
}

func TestCloseWait(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := plain(t, kit), rig.Name(t)
		node.Publish(t, topic, "a", "b")
		c := node.Subscribe(t, topic, "c", 2)
		first, second := c.Message(), c.Message()
		c.Send("CLS")
		c.Expect("CLOSE_WAIT")

		c.Send("RDY 10")
		c.Pub(topic, "publishing still works")
		c.Send("TOUCH " + first.ID)
		c.Sync()
		node.AwaitChannel(t, topic, "c", onlyClient(rig.Object{"state": 4, "ready_count": 0, "in_flight_count": 2}))

		// All that precedes the end of the stream counts.
		c.Fin(first)
		c.Req(second, time.Hour)
		c.CloseWrite()
		c.ExpectClosed()
		node.AwaitChannel(t, topic, "c", rig.Object{"depth": 1, "in_flight_count": 0, "deferred_count": 1, "client_count": 0})
	})
}

func TestMaxChannelConsumers(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, topic := strict(t, kit), rig.Name(t)
		var last *rig.Conn
		for range maxConsumers {
			last = node.Subscribe(t, topic, "c", 0)
		}
		refused := node.Dial(t)
		refused.Send("SUB " + topic + " c")
		expectFatal(t, refused, "E_SUB_FAILED SUB failed consumers for "+topic+":c exceeds limit of 2")
		node.Subscribe(t, topic, "another", 0)

		last.Close()
		node.AwaitChannel(t, topic, "c", rig.Object{"client_count": maxConsumers - 1})
		node.Subscribe(t, topic, "c", 0)
	})
}
