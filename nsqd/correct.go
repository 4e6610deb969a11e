package nsqd

import (
	"fmt"
	"log/slog"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/nsqd/internal/auth"
)

// correct replaces the values that NSQ starts and works with, but that are of
// no use here, and warns of each. So no command line that works on NSQ fails.
func (o *Options) correct() {
	o.correctRanges()
	o.correctAddresses()
}

func (o *Options) correctRanges() {
	const ms = time.Millisecond
	log, d := o.Logger, DefaultOptions()
	bound(log, "max-bytes-per-file", &o.MaxBytesPerFile, d.MaxBytesPerFile, 1, unbounded)
	bound(log, "sync-every", &o.SyncEvery, 0, 0, unbounded)
	bound(log, "sync-timeout", &o.SyncTimeout, ms, ms, maxDuration)
	bound(log, "msg-timeout", &o.MsgTimeout, d.MsgTimeout, ms, maxDuration)
	bound(log, "max-msg-timeout", &o.MaxMsgTimeout, d.MaxMsgTimeout, ms, maxDuration)
	bound(log, "max-req-timeout", &o.MaxReqTimeout, 0, 0, maxDuration)
	bound(log, "max-msg-size", &o.MaxMsgSize, d.MaxMsgSize, 1, maxSize)
	bound(log, "max-body-size", &o.MaxBodySize, d.MaxBodySize, 1, maxSize)
	bound(log, "max-rdy-count", &o.MaxRdyCount, d.MaxRdyCount, 1, math.MaxInt32)
	bound(log, "max-heartbeat-interval", &o.MaxHeartbeatInterval, d.MaxHeartbeatInterval, ms, maxDuration)
	bound(log, "max-output-buffer-size", &o.MaxOutputBufferSize, 0, 0, maxSize)
	bound(log, "http-client-connect-timeout", &o.HTTPClientConnectTimeout, d.HTTPClientConnectTimeout, 0, maxDuration)
	bound(log, "http-client-request-timeout", &o.HTTPClientRequestTimeout, d.HTTPClientRequestTimeout, 0, maxDuration)
	bound(log, "statsd-interval", &o.StatsdInterval, d.StatsdInterval, ms, maxDuration)
	bound(log, "statsd-udp-packet-size", &o.StatsdUDPPacketSize, d.StatsdUDPPacketSize, 1, maxUDPPayload)
	bound(log, "e2e-processing-latency-window-time", &o.LatencyWindow, d.LatencyWindow, ms, maxDuration)
	bound(log, "output-buffer-timeout", &o.OutputBufferTimeout, 0, 0, maxDuration)
	bound(log, "min-output-buffer-timeout", &o.MinOutputBufferTimeout, 0, 0, maxDuration)
	bound(log, "max-output-buffer-timeout", &o.MaxOutputBufferTimeout, 0, 0, maxDuration)
}

// bound replaces a value below least with ifLess, and one above most with most.
func bound[T int | int64 | time.Duration](log *slog.Logger, flag string, v *T, ifLess, least, most T) {
	fault := within(flag, *v, least, most)
	if fault == nil {
		return
	}
	if *v < least {
		*v = ifLess
	} else {
		*v = most
	}
	log.Warn(fmt.Sprintf("%v; using %v", fault, *v))
}

func (o *Options) correctAddresses() {
	warn := func(format string, args ...any) { o.Logger.Warn(fmt.Sprintf(format, args...)) }
	for flag, address := range map[string]string{"tcp-address": o.TCPAddress, "http-address": o.HTTPAddress, "https-address": o.HTTPSAddress} {
		if address != "" && strings.Trim(address, "0123456789.") == "" || net.ParseIP(address) != nil || address == "localhost" {
			warn("--%s is %q, which is not host:port; taking it for the path of a unix socket", flag, address)
		}
	}
	if o.BroadcastAddress == "" || strings.ContainsAny(o.BroadcastAddress, " /\t\r\n") {
		warn("--broadcast-address is %q: want a host name or IP address; using %s", o.BroadcastAddress, hostname())
		o.BroadcastAddress = hostname()
	}
	for flag, port := range map[string]*int{"broadcast-tcp-port": &o.BroadcastTCPPort, "broadcast-http-port": &o.BroadcastHTTPPort} {
		if fault := within(flag, *port, 0, maxPort); fault != nil {
			warn("%v; using the listening port", fault)
			*port = 0
		}
	}
	if o.StatsdAddress != "" && !isHostPort(o.StatsdAddress) {
		warn("--statsd-address is %q: want host:port; pushing nothing", o.StatsdAddress)
		o.StatsdAddress = ""
	}
	usable := func(flag string, addresses []string, ok func(string) bool) []string {
		return slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
			if !ok(address) {
				warn("--%s is %q, which is not an address; ignoring it", flag, address)
			}
			return !ok(address)
		})
	}
	o.LookupdAddresses = usable("lookupd-tcp-address", o.LookupdAddresses, isHostPort)
	// Ignoring every auth server would let everyone in, so that stays an error.
	if slices.ContainsFunc(o.AuthHTTPAddresses, isAuthAddress) {
		o.AuthHTTPAddresses = usable("auth-http-address", o.AuthHTTPAddresses, isAuthAddress)
	}
}

func isHostPort(address string) bool {
	_, port, _ := net.SplitHostPort(address) // a failure leaves no port
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}

func isAuthAddress(address string) bool {
	_, err := auth.ParseAddress(address)
	return err == nil
}
