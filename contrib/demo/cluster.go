package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/launch"
)

const (
	lookupdCount = 2
	nodeCount    = 3

	// patience limits each wait for a daemon.
	patience = time.Minute
)

// NSQ's usual ports. Each further daemon of a kind has them portStep higher.
const (
	nsqdPort    = 4150 // TCP; HTTP is one higher
	lookupdPort = 4160 // likewise
	adminPort   = 4171
	portStep    = 100
)

type member struct {
	name string
	*launch.Daemon
}

func (m member) url() string { return "http://" + m.Addr(launch.HTTP) }

type cluster struct {
	bin, data  string
	usualPorts bool

	lookupds, nodes []member
	admin           member
	started         []member
}

func newCluster(bin string, usualPorts bool) (*cluster, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return nil, err
	}
	data, err := os.MkdirTemp("", "millrace-demo-")
	if err != nil {
		return nil, err
	}
	return &cluster{bin: bin, data: data, usualPorts: usualPorts}, nil
}

func (c *cluster) program(name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(c.bin, name)
}

// start starts the daemons, and waits until each lookupd knows every node.
func (c *cluster) start(ctx context.Context, withAdmin bool) error {
	for i := range lookupdCount {
		m, err := c.join(ctx, "nsqlookupd", i, lookupdPort)
		if err != nil {
			return err
		}
		c.lookupds = append(c.lookupds, m)
	}
	for i := range nodeCount {
		dir, err := os.MkdirTemp(c.data, "nsqd-")
		if err != nil {
			return err
		}
		m, err := c.join(ctx, "nsqd", i, nsqdPort, "--data-path="+dir)
		if err != nil {
			return err
		}
		c.nodes = append(c.nodes, m)
	}
	if withAdmin {
		if err := c.startAdmin(ctx); err != nil {
			return err
		}
	}
	return c.awaitListed(ctx, "/nodes", c.nodes)
}

// join starts the i-th daemon of a kind, which gossips with the lookupds so far.
func (c *cluster) join(ctx context.Context, program string, i, port int, args ...string) (member, error) {
	args = append(args, "--cluster-name="+filepath.Base(c.data))
	for _, seed := range c.lookupds {
		args = append(args, "--join="+seed.Addr(launch.Gossip))
	}
	if port += i * portStep; c.usualPorts {
		args = append(args, fmt.Sprint("--tcp-address=127.0.0.1:", port), fmt.Sprint("--http-address=127.0.0.1:", port+1))
	}
	return c.launch(ctx, fmt.Sprint(program, "-", i+1), launch.Config{
		Path:      c.program(program),
		Args:      args,
		Listeners: []launch.Listener{launch.TCP, launch.HTTP, launch.Gossip},
	})
}

func (c *cluster) startAdmin(ctx context.Context) (err error) {
	config := launch.Config{Path: c.program("nsqadmin"), Listeners: []launch.Listener{launch.HTTP}}
	for _, lookupd := range c.lookupds {
		config.Args = append(config.Args, "--lookupd-http-address="+lookupd.Addr(launch.HTTP))
	}
	if c.usualPorts {
		config.Args = append(config.Args, fmt.Sprint("--http-address=127.0.0.1:", adminPort))
	}
	c.admin, err = c.launch(ctx, "nsqadmin", config)
	return err
}

func (c *cluster) launch(ctx context.Context, name string, config launch.Config) (member, error) {
	if c.usualPorts {
		config.Host = "127.0.0.1"
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	d, err := launch.Start(ctx, config)
	if err != nil {
		return member{}, err
	}
	m := member{name, d}
	c.started = append(c.started, m)

	fmt.Printf("  %-13s pid %-7d", name, d.PID())
	for _, l := range config.Listeners {
		fmt.Printf("  %s %s", l, d.Addr(l))
	}
	fmt.Println()
	return m, nil
}

// stop ends whatever is still running, and removes the data.
func (c *cluster) stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var errs []error
	for _, m := range slices.Backward(c.started) {
		select {
		case <-m.Exited():
		default:
			errs = append(errs, m.Stop(ctx))
		}
	}
	return errors.Join(append(errs, os.RemoveAll(c.data))...)
}
