package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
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

func url(d *launch.Daemon) string { return "http://" + d.Addr(launch.HTTP) }

type cluster struct {
	launch.Cluster
	bin        string
	usualPorts bool
	admin      *launch.Daemon // nil unless the cluster is left to the user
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
	return &cluster{Cluster: launch.Cluster{Name: filepath.Base(data), Dir: data}, bin: bin, usualPorts: usualPorts}, nil
}

func (c *cluster) program(name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(c.bin, name)
}

// start starts the daemons, and waits until each lookupd knows every node.
func (c *cluster) start(ctx context.Context, withAdmin bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for i := range lookupdCount {
		if err := announce(c.AddLookupd(ctx, c.config("nsqlookupd", lookupdPort+i*portStep, launch.TCP, launch.HTTP))); err != nil {
			return err
		}
	}
	for i := range nodeCount {
		if err := announce(c.AddNode(ctx, c.config("nsqd", nsqdPort+i*portStep, launch.TCP, launch.HTTP))); err != nil {
			return err
		}
	}
	if withAdmin {
		if err := c.startAdmin(ctx); err != nil {
			return err
		}
	}
	return c.awaitListed(ctx, "/nodes", c.Nodes)
}

func (c *cluster) startAdmin(ctx context.Context) (err error) {
	config := c.config("nsqadmin", adminPort, launch.HTTP)
	for _, lookupd := range c.Lookupds {
		config.Args = append(config.Args, "--lookupd-http-address="+lookupd.Addr(launch.HTTP))
	}
	c.admin, err = launch.Start(ctx, config)
	return announce(c.admin, err)
}

// config describes a daemon whose listeners' usual ports count up from port.
func (c *cluster) config(program string, port int, listeners ...launch.Listener) launch.Config {
	config := launch.Config{Path: c.program(program), Listeners: listeners}
	if c.usualPorts {
		config.Host = "127.0.0.1"
		for i, l := range listeners {
			config.Args = append(config.Args, l.Flag(fmt.Sprint(config.Host, ":", port+i)))
		}
	}
	return config
}

// announce prints where a daemon listens, unless it failed to start.
func announce(d *launch.Daemon, err error) error {
	if err != nil {
		return err
	}
	fmt.Printf("  %-13s pid %-7d", d.Name(), d.PID())
	for _, l := range []launch.Listener{launch.TCP, launch.HTTP, launch.Gossip} {
		if addr := d.Addr(l); addr != "" {
			fmt.Printf("  %s %s", l, addr)
		}
	}
	fmt.Println()
	return nil
}

// awaitListed waits until each lookupd answers target with exactly these nodes,
// and prints them.
func (c *cluster) awaitListed(ctx context.Context, target string, nodes []*launch.Daemon) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var names []string
	for _, node := range nodes {
		names = append(names, node.Name())
	}
	for _, lookupd := range c.Lookupds {
		if err := lookupd.AwaitListed(ctx, target, nodes); err != nil {
			return err
		}
		fmt.Printf("  %-13s %s lists %s\n", lookupd.Name(), target, strings.Join(names, ", "))
	}
	return nil
}

// stop ends whatever is still running, and removes the data.
func (c *cluster) stop() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	started := c.Members()
	if c.admin != nil {
		started = append(started, c.admin)
	}
	var errs []error
	for _, m := range slices.Backward(started) {
		select {
		case <-m.Exited():
		default:
			errs = append(errs, m.Stop(ctx))
		}
	}
	return errors.Join(append(errs, os.RemoveAll(c.Dir))...)
}
