package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/jetstream"
	"github.com/millrace/millrace/pkg/launch"
)

// A natsCluster is a running JetStream of one server or more, and the client that
// loads it. A topic is a stream there, on every server, and a channel a durable consumer.
// The load uses neither JetStream's batch publishing nor its cumulative acks.
type natsCluster struct {
	trial     *trial
	servers   []*natsServer // the first leads the newest stream, and gets the load
	admin     *jetstream.Conn
	consumers [][2]string // stream and name
}

// A natsServer is one process.
type natsServer struct {
	name, addr string
	pid        int
	kill       func()
}

// startNATS starts so many nats-servers with their defaults, or syncing before every ack.
func (t *trial) startNATS(count int, fsync bool) (*natsCluster, error) {
	var routes []string
	for range count {
		free, err := net.Listen("tcp", net.JoinHostPort(launch.Loopback(), "0"))
		if err != nil {
			return nil, err
		}
		routes = append(routes, free.Addr().String())
		free.Close()
	}
	n := &natsCluster{trial: t}
	for i, name := range numbered("nats", count) {
		config := fmt.Sprintf("server_name: %s\njetstream { store_dir: %q }\n", name, filepath.Join(t.dir, name))
		if fsync {
			config = strings.Replace(config, " }", ", sync_interval: always }", 1)
		}
		if count > 1 {
			config += fmt.Sprintf("cluster { name: bench, listen: %q, routes: [\"nats://%s\"] }\n", routes[i], strings.Join(routes, `", "nats://`))
		}
		server, err := t.startNATSServer(name, config)
		if err != nil {
			return nil, err
		}
		n.servers = append(n.servers, server)
	}
	var err error
	n.admin, err = n.dial()
	return n, err
}

func (t *trial) startNATSServer(name, config string) (*natsServer, error) {
	configFile := filepath.Join(t.dir, name+".conf")
	if err := os.WriteFile(configFile, []byte(config), 0o600); err != nil {
		return nil, err
	}
	var log strings.Builder // read only once the process has ended
	cmd := exec.Command(t.programs[jetStream], "--config", configFile, "--addr", "127.0.0.1", "--port", "-1", "--ports_file_dir", t.dir)
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var (
		running sync.WaitGroup
		killed  atomic.Bool
	)
	running.Go(func() {
		if err := cmd.Wait(); !killed.Load() {
			t.fail(fmt.Errorf("nats-server ended: %w: %.2000s", err, log.String()))
		}
	})
	s := &natsServer{name: name, pid: cmd.Process.Pid, kill: func() {
		killed.Store(true)
		_ = cmd.Process.Kill() // fails only if it has ended
		running.Wait()
	}}
	t.adopt(s.kill)

	portsFile := filepath.Join(t.dir, fmt.Sprintf("%s_%d.ports", filepath.Base(cmd.Path), s.pid))
	for s.addr == "" {
		if err := t.sleep(5 * time.Millisecond); err != nil {
			return nil, err
		}
		var ports struct{ NATS []string }
		if data, err := os.ReadFile(portsFile); err == nil && json.Unmarshal(data, &ports) == nil && len(ports.NATS) > 0 {
			s.addr = strings.TrimPrefix(ports.NATS[0], "nats://")
		}
	}
	return s, nil
}

func (n *natsCluster) dial() (*jetstream.Conn, error) {
	conn, err := jetstream.Dial(n.servers[0].addr)
	if err == nil {
		n.trial.cleanup(func() { conn.Close() })
	}
	return conn, err
}

// insist repeats a request until it succeeds, each time on a new connection:
// while it has no leader, JetStream may refuse or not answer at all.
func (n *natsCluster) insist(patience time.Duration, request func(*jetstream.Conn) error) error {
	for {
		conn, err := jetstream.Dial(n.servers[0].addr)
		if err != nil {
			return err
		}
		timer := time.AfterFunc(patience, func() { conn.Close() })
		err = request(conn)
		timer.Stop()
		conn.Close()
		if err == nil || n.trial.sleep(10*time.Millisecond) != nil {
			return err
		}
	}
}

func (n *natsCluster) pids() (pids []int) {
	for _, s := range n.servers {
		pids = append(pids, s.pid)
	}
	return pids
}

func (n *natsCluster) declare(topic string, channels ...string) error {
	var leader string
	err := n.insist(time.Second, func(conn *jetstream.Conn) (err error) {
		leader, err = conn.CreateStream(topic, len(n.servers))
		return err
	})
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(n.servers, func(s *natsServer) bool { return s.name == leader }); i >= 0 {
		n.servers[0], n.servers[i] = n.servers[i], n.servers[0]
	} else if len(n.servers) > 1 {
		return fmt.Errorf("stream %s has the unknown leader %q", topic, leader)
	}
	for _, channel := range channels {
		if err := n.admin.CreateConsumer(topic, channel); err != nil {
			return err
		}
		n.consumers = append(n.consumers, [2]string{topic, channel})
	}
	return nil
}

func (n *natsCluster) backlog() (sum backlog, err error) {
	for _, c := range n.consumers {
		waiting, inFlight, err := n.admin.Backlog(c[0], c[1])
		if err != nil {
			return sum, err
		}
		sum.add(backlog{waiting: waiting, inFlight: inFlight})
	}
	return sum, nil
}

func (n *natsCluster) publisher(t body.Template) (publisher, error) {
	conn, err := n.dial()
	if err != nil {
		return nil, err
	}
	return jetstream.NewPublisher(conn, t), nil
}

func (n *natsCluster) subscribe(topic, channel string, inFlight int, sink body.Sink) error {
	conn, err := jetstream.Dial(n.servers[0].addr)
	if err == nil {
		n.trial.consume(conn, func() error { return conn.Consume(topic, channel, inFlight, sink) })
	}
	return err
}
