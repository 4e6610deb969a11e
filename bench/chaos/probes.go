//go:build linux

package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/ctxtime"
	"github.com/millrace/millrace/pkg/launch"
)

// Limits that are flags are set low enough to reach. The rest are the daemons' own.
const (
	maxConnections = 3000
	maxTopics      = 200
	maxChannels    = 100
	maxConsumers   = 100

	maxMsgSize         = 1 << 20
	maxBodySize        = 5 << 20
	maxWaiting         = 8192
	maxHTTPConnections = 16384
	maxV1Connections   = 8192
	maxGossipStreams   = 256

	// hoarders is how many connections claim the largest body at once: far
	// more than memoryCap, if a claim cost memory.
	hoarders = 2000
)

var limitFlags = []string{
	fmt.Sprint("--max-connections=", maxConnections),
	fmt.Sprint("--max-topics=", maxTopics),
	fmt.Sprint("--max-channels=", maxChannels),
	fmt.Sprint("--max-channel-consumers=", maxConsumers),
}

func probes(node, lookupd *daemon) []probe {
	return slices.Concat(tcpProbes(node), httpProbes(node), lookupdProbes(lookupd), stateProbes(node, lookupd), []probe{
		stalls("silent and half-spoken connections",
			stall{node.Addr(launch.HTTP), "GET /ping HTTP/1.1\r\n", 10 * time.Second},
			stall{node.Addr(launch.HTTP), "POST /pub?topic=t HTTP/1.1\r\n", 10 * time.Second},
			stall{lookupd.Addr(launch.HTTP), "GET /ping HTTP/1.1\r\n", 10 * time.Second},
			stall{lookupd.Addr(launch.TCP), "", 10 * time.Second},
			stall{lookupd.Addr(launch.TCP), magicV1 + "IDENT", 10 * time.Second},
			stall{lookupd.Addr(launch.TCP), magicV1, time.Minute},
			stall{node.Addr(launch.Gossip), "", time.Minute},
			stall{node.Addr(launch.TCP), "", time.Minute},
			stall{node.Addr(launch.TCP), magicV2 + "PUB t\n" + size(100) + "half", time.Minute},
		),
	})
}

func tcpProbes(node *daemon) []probe {
	addr := node.Addr(launch.TCP)
	command := func(name, text, want string) probe { return says("TCP "+name, addr, magicV2+text, want) }
	pub := "PUB t\n" + sized("x")
	return []probe{
		says("TCP magic", addr, "  V9", "E_BAD_PROTOCOL"),
		command("line", long(1<<20), closes),
		command("topic name", "PUB "+long(65)+"\n"+sized("x"), "E_BAD_TOPIC"),
		command("channel name", "SUB t "+long(65)+"\n", "E_BAD_CHANNEL"),
		command("message size", "PUB t\n"+size(maxMsgSize+1), "E_BAD_MESSAGE"),
		command("message size of 4 GiB", "PUB t\n"+size(1<<32-1), "E_BAD_MESSAGE"),
		command("batch size", "MPUB t\n"+size(maxBodySize+1), "E_BAD_BODY"),
		command("batch count", "MPUB t\n"+sized(size(1<<31-1)+sized("x")), "E_BAD_BODY"),
		command("IDENTIFY size", "IDENTIFY\n"+size(1<<31-1), "E_BAD_BODY"),
		command("IDENTIFY nesting", "IDENTIFY\n"+sized(strings.Repeat("[", 1<<20)), "E_BAD_BODY"),
		command("heartbeat interval", "IDENTIFY\n"+sized(`{"heartbeat_interval":99999999}`), "E_BAD_BODY"),
		command("output buffer", "IDENTIFY\n"+sized(`{"output_buffer_size":2000000000}`), "E_BAD_BODY"),
		command("RDY", "SUB t c\nRDY 2501\n", "E_INVALID"),
		command("delay", "DPUB t 99999999999999\n"+sized("x"), "E_INVALID"),
		command("options", "PUB t?key="+long(4097)+"\n"+sized("x"), "E_BAD_OPTION"),
		command("to_re", "PUB t?to_re="+long(1025)+"\n"+sized("x"), "E_BAD_OPTION"),
		command("dedup id", "PUB t?dedup="+long(257)+"\n"+sized("x"), "E_BAD_OPTION"),
		crowds("TCP connections", addr, maxConnections, magicV2, magicV2+pub, "E_INVALID"),
		crowds("TCP consumers of a channel", addr, maxConsumers, magicV2+"SUB t c\n", magicV2+"SUB t c\n", "E_SUB_FAILED"),
		crowds("TCP batches claimed and not sent", addr, hoarders, magicV2+"MPUB t\n"+size(maxBodySize)+size(5)+size(maxMsgSize), magicV2+pub, "OK"),
		crowds("TCP IDENTIFY bodies claimed and not sent", addr, hoarders, magicV2+"IDENTIFY\n"+size(maxBodySize)+"{", magicV2+pub, "OK"),
	}
}

func httpProbes(node *daemon) []probe {
	addr := node.Addr(launch.HTTP)
	ask := func(name, line, body, want string) probe { return says("HTTP "+name, addr, request(line, body), want) }
	ping, pull := request("GET /ping", ""), "POST /channel/pull?topic=idle&channel=c"
	chunked := "POST /mpub?topic=t HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n7fffffff\r\n"
	return []probe{
		ask("headers", "GET /ping?"+long(128<<10), "", "431"),
		says("HTTP message size", addr, claim("POST /pub?topic=t", 1<<40), "MSG_TOO_BIG"),
		says("HTTP batch size", addr, claim("POST /mpub?topic=t", maxBodySize+1), "BODY_TOO_BIG"),
		says("HTTP endless chunk", addr, chunked+strings.Repeat("line\n", maxBodySize/4), "BODY_TOO_BIG"),
		ask("binary batch count", "POST /mpub?topic=t&binary=true", size(1<<31-1)+sized("x"), "BAD_BODY"),
		ask("JSON batch count", "POST /mpub?topic=t&format=json", "["+strings.Repeat(`{"body":"x"},`, 10000)+`{"body":"x"}]`, "INVALID_BODY"),
		ask("options", "POST /pub?topic=t&key="+long(4097), "x", "BAD_OPTION"),
		ask("delay", "POST /pub?topic=t&defer=99999999999999", "x", "INVALID_DEFER"),
		ask("pull count", pull+"&max=10001", "", "INVALID_ARG_MAX"),
		ask("pull wait", pull+"&wait=6m", "", "INVALID_ARG_WAIT"),
		ask("peek count", "GET /channel/peek?topic=t&channel=c&limit=10001", "", "INVALID_ARG_LIMIT"),
		ask("read count", "GET /topic/messages?topic=t&limit=10001", "", "INVALID_ARG_LIMIT"),
		ask("request timeout", "POST /request?topic=t&timeout=6m", "x", "INVALID_ARG_TIMEOUT"),
		ask("policy size", "PUT /policy?topic=t", long(17<<10), "BODY_TOO_BIG"),
		ask("bind count", "PUT /policy?topic=t&channel=c", binds(257, 1), "INVALID_POLICY"),
		crowds("HTTP batches claimed and not sent", addr, hoarders, claim("POST /mpub?topic=t", maxBodySize)+"x", ping, "200 OK"),
		crowds("HTTP messages claimed and not sent", addr, hoarders, claim("POST /pub?topic=t", maxMsgSize)+"x", ping, "200 OK"),
		// With some over, since the last request may take a place before the crowd has.
		crowds("HTTP waiting requests", addr, maxWaiting+100, request("POST /request?topic=unheard&timeout=5m", "x"), request(pull+"&wait=1s", ""), "LIMIT_REACHED"),
		crowds("HTTP connections", addr, maxHTTPConnections, ping, ping, "TOO_MANY_CONNECTIONS"),
	}
}

func lookupdProbes(lookupd *daemon) []probe {
	v1, http, gossip := lookupd.Addr(launch.TCP), lookupd.Addr(launch.HTTP), lookupd.Addr(launch.Gossip)
	ping := request("GET /ping", "")
	return []probe{
		says("V1 magic", v1, "  V9", "E_BAD_PROTOCOL"),
		says("V1 line", v1, magicV1+long(4097), "E_INVALID"),
		says("V1 IDENTIFY size", v1, magicV1+"IDENTIFY\n"+size(1<<31-1), "E_BAD_BODY"),
		says("V1 IDENTIFY text", v1, magicV1+"IDENTIFY\n"+sized(`{"broadcast_address":"`+long(256)+`","tcp_port":1,"http_port":2,"version":"1.3.0"}`), "E_BAD_BODY"),
		crowds("V1 connections", v1, maxV1Connections, magicV1, magicV1+"PING\n", "E_INVALID"),
		says("lookupd HTTP headers", http, request("GET /ping?"+long(128<<10), ""), "431"),
		crowds("lookupd HTTP connections", http, maxHTTPConnections, ping, ping, "TOO_MANY_CONNECTIONS"),
		says("gossip stream of noise", gossip, long(1<<20), closes),
		{"gossip connections", func(ctx context.Context) (string, error) {
			var held crowd
			defer held.leave()
			if err := held.gather(gossip, 4*maxGossipStreams, ""); err != nil {
				return "", err
			}
			ctxtime.Sleep(ctx, time.Second) // for the daemon to take them in
			open, err := lookupd.descriptors()
			if err == nil && open > 2*maxGossipStreams {
				err = fmt.Errorf("it holds %d descriptors", open)
			}
			return "the rest wait", err
		}},
	}
}

// stateProbes come late, since what they fill stays full.
func stateProbes(node, lookupd *daemon) []probe {
	tcp, http := node.Addr(launch.TCP), node.Addr(launch.HTTP)
	return []probe{
		repeats("bytes of a topic", http, 100, func(i int) string {
			if i == 0 {
				return request("PUT /policy?topic=capped", `{"max_bytes":"4MiB"}`)
			}
			return request("POST /pub?topic=capped", long(maxMsgSize/2))
		}, "200 OK", "TOPIC_FULL"),
		repeats("channels of a topic", tcp, maxChannels+1, func(i int) string {
			return fmt.Sprintf("%sSUB wide c%d\n", magicV2, i)
		}, "OK", "E_SUB_FAILED"),
		repeats("topics", http, maxTopics+1, func(i int) string {
			return request(fmt.Sprint("POST /topic/create?topic=t", i), "")
		}, "200 OK", "LIMIT_REACHED"),
		repeats("bytes of policies", lookupd.Addr(launch.HTTP), 1000, func(i int) string {
			return request(fmt.Sprintf("PUT /policy?topic=p%d&channel=*", i), binds(60, 250))
		}, "200 OK", "CLUSTER_STATE_FULL"),
	}
}

func long(n int) string { return strings.Repeat("a", n) }

func size(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }

func sized(body string) string { return size(uint32(len(body))) + body }

// claim returns the head of an HTTP request that promises a body of n bytes.
func claim(line string, n int64) string {
	return fmt.Sprintf("%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", line, n)
}

func request(line, body string) string { return claim(line, int64(len(body))) + body }

// binds returns a policy with n different globs, each a little over length bytes.
func binds(n, length int) string {
	globs := make([]string, n)
	for i := range globs {
		globs[i] = fmt.Sprintf(`"%s%d"`, long(length), i)
	}
	return `{"bind":[` + strings.Join(globs, ",") + `]}`
}
