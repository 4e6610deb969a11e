package lookupd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/cluster"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxConnections bounds open V1 connections. A further one is refused.
	maxConnections = 8192
	// maxLineBytes bounds a command line.
	maxLineBytes = 4096
	// maxIdentifyBytes bounds the body of IDENTIFY.
	maxIdentifyBytes = 16 << 10
	// maxTextBytes bounds each text in it, since those are gossiped.
	maxTextBytes = 255
	// commandTimeout bounds the wait for the magic, for the rest of a command
	// that has begun, and for the client to take a reply.
	commandTimeout = 10 * time.Second
	// strangerTimeout closes a silent connection that has not identified.
	strangerTimeout = time.Minute
	// lingerTimeout is how long input is discarded after an error, so that
	// closing does not reset the connection before the error is read.
	lingerTimeout = 250 * time.Millisecond
	// acceptPause follows a failed accept, which may be for want of descriptors.
	acceptPause = 100 * time.Millisecond
)

// A refusal is a V1 error reply, after which the connection is closed. Where
// nsqlookupd has the same error, the reply has its very bytes.
type refusal struct {
	reply string
	cause error // for the log alone; may be nil
}

func (r refusal) Error() string { return r.reply }

func refuse(code, format string, args ...any) refusal {
	return refusal{reply: code + " " + fmt.Sprintf(format, args...)}
}

func badIdentify(sentence string, cause error) refusal {
	return refusal{protocol.CodeBadBody + " IDENTIFY " + sentence, cause}
}

// A v1Server takes registrations from nsqd.
type v1Server struct {
	member   *cluster.Member
	self     protocol.PeerInfo
	inactive time.Duration
	log      *slog.Logger

	mu     sync.Mutex
	pinged map[string]time.Time // for each identified connection, by remote address
}

func newV1Server(m *cluster.Member, self protocol.PeerInfo, inactive time.Duration, log *slog.Logger) *v1Server {
	return &v1Server{member: m, self: self, inactive: inactive, log: log, pinged: map[string]time.Time{}}
}

// serve returns once ctx has ended and every connection is closed.
func (s *v1Server) serve(ctx context.Context, l net.Listener) error {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	var wg sync.WaitGroup
	defer wg.Wait()
	open := make(chan struct{}, maxConnections)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			s.log.Warn("TCP: cannot accept", "err", err)
			time.Sleep(acceptPause)
			continue
		}
		select {
		case open <- struct{}{}:
			wg.Go(func() {
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				s.serveConn(conn)
				<-open
			})
		default:
			_, _ = conn.Write(protocol.AppendSized(nil, refuse(protocol.CodeInvalid, "too many connections").Error()))
			conn.Close()
		}
	}
}

// lastPing returns when the node on a connection last showed life.
func (s *v1Server) lastPing(remoteAddress string) (time.Time, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, ok := s.pinged[remoteAddress]
	return at, ok
}

func (s *v1Server) nodes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pinged)
}

// A session is one V1 connection.
type session struct {
	*v1Server
	conn   net.Conn
	remote string
	in     *bufio.Reader
	node   *cluster.Registration // nil before IDENTIFY
	hider  *time.Timer           // hides the node when it has been silent too long
}

func (s *v1Server) serveConn(conn net.Conn) {
	defer conn.Close()
	c := &session{v1Server: s, conn: conn, remote: conn.RemoteAddr().String(), in: bufio.NewReaderSize(conn, maxLineBytes)}
	err := c.converse()
	if c.node != nil {
		c.hider.Stop()
		c.node.Close()
		s.mu.Lock()
		delete(s.pinged, c.remote)
		s.mu.Unlock()
		s.log.Info("TCP: node disconnected", "remote_address", c.remote)
	}
	if r, ok := errors.AsType[refusal](err); ok {
		logged := fmt.Sprintf("%.200s", r.reply) // it may repeat a whole line
		if r.cause != nil {
			logged += ": " + r.cause.Error()
		}
		s.log.Warn("TCP: refused a command", "remote_address", c.remote, "err", logged)
		if c.reply([]byte(r.reply)) == nil {
			c.linger()
		}
	}
}

func (c *session) converse() error {
	_ = c.conn.SetReadDeadline(time.Now().Add(commandTimeout))
	magic := make([]byte, len(protocol.MagicV1))
	if _, err := io.ReadFull(c.in, magic); err != nil {
		return err
	}
	if string(magic) != protocol.MagicV1 {
		return refusal{reply: protocol.CodeBadProtocol}
	}
	for {
		words, err := c.readCommand()
		if err != nil {
			return err
		}
		reply, err := c.execute(words)
		if err != nil {
			return err
		}
		if err := c.reply(reply); err != nil {
			return err
		}
	}
}

func (c *session) readCommand() ([]string, error) {
	var idle time.Time
	if c.node == nil {
		idle = time.Now().Add(strangerTimeout)
	}
	_ = c.conn.SetReadDeadline(idle)
	if _, err := c.in.Peek(1); err != nil {
		return nil, err
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(commandTimeout))
	line, err := c.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, refuse(protocol.CodeInvalid, "command is longer than %d bytes", maxLineBytes)
	}
	return strings.Split(strings.TrimSpace(string(line)), " "), err
}

func (c *session) reply(data []byte) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(commandTimeout))
	_, err := c.conn.Write(protocol.AppendSized(nil, data))
	return err
}

func (c *session) linger() {
	if tcp, ok := c.conn.(*net.TCPConn); ok && tcp.CloseWrite() == nil {
		_ = tcp.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, tcp)
	}
}

func (c *session) execute(words []string) ([]byte, error) {
	switch command := words[0]; command {
	case "PING":
		c.ping()
		return []byte(protocol.OK), nil
	case "IDENTIFY":
		return c.identify()
	case "REGISTER", "UNREGISTER":
		return []byte(protocol.OK), c.register(command, words[1:])
	default:
		return nil, refuse(protocol.CodeInvalid, "invalid command %s", command)
	}
}

func (c *session) ping() {
	if c.node == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pinged[c.remote] = time.Now()
	c.hider.Reset(c.inactive)
	c.node.SetActive(true)
}

// hide runs on the hider's goroutine, and may have lost a race with a ping.
func (c *session) hide() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.pinged[c.remote]) >= c.inactive {
		c.node.SetActive(false)
	}
}

func (c *session) identify() ([]byte, error) {
	if c.node != nil {
		return nil, refuse(protocol.CodeInvalid, "cannot IDENTIFY again")
	}
	if _, err := c.in.Peek(4); err != nil {
		return nil, badIdentify("failed to read body size", err)
	}
	body, err := protocol.ReadSized(c.in, maxIdentifyBytes)
	if err != nil {
		return nil, badIdentify("failed to read body", err)
	}
	node, err := parseNode(body)
	if err != nil {
		return nil, err
	}
	node.RemoteAddress = c.remote
	if c.node, err = c.member.Register(node); err != nil {
		return nil, refuse(protocol.CodeInvalid, "IDENTIFY failed: %v", err)
	}
	c.hider = time.AfterFunc(c.inactive, c.hide)
	c.ping()
	c.log.Info("TCP: node identified", "remote_address", c.remote, "node", node.TCPAddress(), "version", node.Version)
	return json.Marshal(c.self)
}

// parseNode reads the body of IDENTIFY.
func parseNode(body []byte) (cluster.Node, error) {
	n := cluster.Node{Weight: 1}
	if err := json.Unmarshal(body, &n); err != nil {
		return n, badIdentify("failed to decode JSON body", err)
	}
	switch {
	case n.BroadcastAddress == "" || n.Version == "" || n.TCPPort == 0 || n.HTTPPort == 0:
		return n, badIdentify("missing fields", errors.New("it needs broadcast_address, tcp_port, http_port and version"))
	case min(n.TCPPort, n.HTTPPort) < 0 || max(n.TCPPort, n.HTTPPort) > 65535:
		return n, badIdentify("has a port outside 1 to 65535", nil)
	case n.Weight < 0:
		return n, badIdentify("has a negative weight", nil)
	}
	for _, text := range []string{n.BroadcastAddress, n.Hostname, n.Version, n.MillraceVersion, n.TopologyRegion, n.TopologyZone} {
		if len(text) > maxTextBytes {
			return n, refuse(protocol.CodeBadBody, "IDENTIFY has a field of more than %d bytes", maxTextBytes)
		}
	}
	return n, nil
}

// register serves REGISTER and UNREGISTER.
func (c *session) register(command string, args []string) error {
	if c.node == nil {
		return refuse(protocol.CodeInvalid, "client must IDENTIFY")
	}
	if len(args) == 0 {
		return refuse(protocol.CodeInvalid, "%s insufficient number of params", command)
	}
	topic, channel := args[0], ""
	if len(args) > 1 {
		channel = args[1]
	}
	switch {
	case !protocol.ValidName(topic):
		return refuse(protocol.CodeBadTopic, "%s topic name '%s' is not valid", command, topic)
	case channel != "" && !protocol.ValidName(channel):
		return refuse(protocol.CodeBadChannel, "%s channel name '%s' is not valid", command, channel)
	case command == "UNREGISTER":
		c.node.Remove(topic, channel)
	default:
		if err := c.node.Add(topic, channel); err != nil {
			return refuse(protocol.CodeInvalid, "REGISTER failed: %v", err)
		}
	}
	return nil
}
