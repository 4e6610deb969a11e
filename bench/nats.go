package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/millrace/millrace/bench/internal/body"
	"github.com/millrace/millrace/bench/internal/jetstream"
)

// A natsServer is a running JetStream, and the client that loads it. A topic is
// a stream there, and a channel a durable consumer.
type natsServer struct {
	trial     *trial
	process   *os.Process
	addr      string
	admin     *jetstream.Conn
	consumers [][2]string // stream and name
}

// startNATS starts nats-server with its defaults, or syncing before every ack.
func (t *trial) startNATS(fsync bool) (*natsServer, error) {
	storage := fmt.Sprintf("store_dir: %q", t.dir)
	if fsync {
		storage += ", sync_interval: always"
	}
	config := filepath.Join(t.dir, "nats.conf")
	if err := os.WriteFile(config, []byte("jetstream { "+storage+" }\n"), 0o600); err != nil {
		return nil, err
	}
	var log strings.Builder // read only once the process has ended
	cmd := exec.Command(t.programs[jetStream], "--config", config, "--addr", "127.0.0.1", "--port", "-1", "--ports_file_dir", t.dir)
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	var running sync.WaitGroup
	running.Go(func() {
		err := cmd.Wait()
		t.fail(fmt.Errorf("nats-server ended: %w: %.2000s", err, log.String()))
	})
	t.adopt(func() {
		_ = cmd.Process.Kill() // fails only if it has ended
		running.Wait()
	})

	n := &natsServer{trial: t, process: cmd.Process}
	portsFile := filepath.Join(t.dir, fmt.Sprintf("%s_%d.ports", filepath.Base(cmd.Path), n.PID()))
	for n.addr == "" {
		if err := t.sleep(5 * time.Millisecond); err != nil {
			return nil, err
		}
		var ports struct{ NATS []string }
		if data, err := os.ReadFile(portsFile); err == nil && json.Unmarshal(data, &ports) == nil && len(ports.NATS) > 0 {
			n.addr = strings.TrimPrefix(ports.NATS[0], "nats://")
		}
	}
	var err error
	n.admin, err = n.dial()
	return n, err
}

func (n *natsServer) dial() (*jetstream.Conn, error) {
	conn, err := jetstream.Dial(n.addr)
	if err == nil {
		n.trial.cleanup(func() { conn.Close() })
	}
	return conn, err
}

func (n *natsServer) PID() int { return n.process.Pid }

func (n *natsServer) declare(topic string, channels ...string) error {
	if err := n.admin.CreateStream(topic); err != nil {
		return err
	}
	for _, channel := range channels {
		if err := n.admin.CreateConsumer(topic, channel); err != nil {
			return err
		}
		n.consumers = append(n.consumers, [2]string{topic, channel})
	}
	return nil
}

func (n *natsServer) backlog() (sum backlog, err error) {
	for _, c := range n.consumers {
		waiting, inFlight, err := n.admin.Backlog(c[0], c[1])
		if err != nil {
			return sum, err
		}
		sum.waiting += waiting
		sum.inFlight += inFlight
	}
	return sum, nil
}

func (n *natsServer) publisher(t body.Template) (publisher, error) {
	conn, err := n.dial()
	if err != nil {
		return nil, err
	}
	return jetstream.NewPublisher(conn, t), nil
}

func (n *natsServer) subscribe(topic, channel string, inFlight int, sink body.Sink) error {
	conn, err := jetstream.Dial(n.addr)
	if err == nil {
		n.trial.consume(conn, func() error { return conn.Consume(topic, channel, inFlight, sink) })
	}
	return err
}
