package launch

import "net"

// Loopback returns an IP address of this machine for one daemon to listen on.
//
// On Linux it is a new 127.x.y.z at each call, which no other running process
// gets from this function; so while the daemon is down, nobody takes its ports.
// Other systems route only 127.0.0.1, and get that.
func Loopback() string { return nextLoopback() }

// sharedLoopback is the address that every system has.
const sharedLoopback = "127.0.0.1"

func anyPort(host string) string { return net.JoinHostPort(host, "0") }
