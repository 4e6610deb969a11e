//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/launch"
)

// A layout says what cluster to start.
type layout struct {
	nodes, lookupds int
	v1              bool     // register with NSQ's protocol instead of gossiping
	args            []string // for every nsqd
	namespaces      bool     // give each daemon its own network stack
	smallDisk       bool     // put the first node's data on one
}

// A cluster is a set of running daemons.
type cluster struct {
	*settings
	nodes, lookupds []*daemon
	network         *network // nil without namespaces
	root            string
	smallDisk       string   // its mount point, if there is one
	join            []string // flags that lead to the lookupds
}

// A daemon is one member of a cluster.
type daemon struct {
	*launch.Daemon
	name string
	data string // nsqd's directory
	host *host  // nil without namespaces
}

// startCluster returns once every lookupd lists every node.
func startCluster(ctx context.Context, s *settings, l layout) (*cluster, error) {
	root, err := os.MkdirTemp(s.dir, "cluster")
	if err != nil {
		return nil, err
	}
	c := &cluster{settings: s, root: root}
	if err := c.populate(ctx, l); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *cluster) populate(ctx context.Context, l layout) (err error) {
	if l.namespaces {
		if c.network, err = newNetwork(c.root); err != nil {
			return err
		}
	}
	var register []string
	for i := range l.lookupds {
		d := &daemon{name: fmt.Sprint("lookupd", i)}
		if err := c.launch(ctx, d, "nsqlookupd", l, nil); err != nil {
			return err
		}
		c.lookupds = append(c.lookupds, d)
		if l.v1 {
			register = append(register, "--lookupd-tcp-address="+d.Addr(launch.TCP))
		} else {
			c.join = append(c.join, "--join="+d.Addr(launch.Gossip))
		}
	}
	for i := range l.nodes {
		d := &daemon{name: fmt.Sprint("node", i)}
		volume := filepath.Join(c.root, d.name)
		if err := os.Mkdir(volume, 0o700); err != nil {
			return err
		}
		if i == 0 && l.smallDisk {
			if err := mountSmallDisk(volume); err != nil {
				return err
			}
			c.smallDisk = volume
		}
		d.data = filepath.Join(volume, "data")
		if err := os.Mkdir(d.data, 0o700); err != nil {
			return err
		}
		if err := c.launch(ctx, d, "nsqd", l, slices.Concat([]string{"--data-path=" + d.data}, register, l.args)); err != nil {
			return err
		}
		c.nodes = append(c.nodes, d)
	}
	return c.converge(ctx)
}

func (c *cluster) launch(ctx context.Context, d *daemon, program string, l layout, args []string) (err error) {
	config := launch.Config{Path: filepath.Join(c.bin, program), Args: slices.Concat(args, c.join)}
	if !l.v1 {
		config.Listeners = []launch.Listener{launch.TCP, launch.HTTP, launch.Gossip}
		config.Args = append(config.Args, "--cluster-name="+filepath.Base(c.root))
	}
	if c.network != nil {
		if d.host, err = c.network.addHost(); err != nil {
			return err
		}
		config.Host, config.Wrapper = d.host.ip, d.host.inside()
		if !c.stock && d.data != "" {
			config.Args = append(config.Args, "--http-open") // the harness is no loopback peer here
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	d.Daemon, err = launch.Start(ctx, config)
	return err
}

func (c *cluster) daemons() []*daemon { return slices.Concat(c.nodes, c.lookupds) }

func (c *cluster) close() {
	for _, d := range c.daemons() {
		d.Kill()
	}
	if c.network != nil {
		c.network.close()
	}
	if c.smallDisk != "" {
		_ = unmount(c.smallDisk) // the end of the sandbox does it otherwise
	}
	_ = os.RemoveAll(c.root) // tried again at exit
}

// restart kills d if it is running, and starts it again.
func (c *cluster) restart(ctx context.Context, d *daemon) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	return d.Restart(ctx, c.join...)
}

// stop ends d with SIGTERM, and wants exit status 0.
func (c *cluster) stop(ctx context.Context, d *daemon) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	if err := d.Stop(ctx); err != nil {
		return fmt.Errorf("stop %s: %w", d.name, err)
	}
	return nil
}

// alive fails if a daemon has exited.
func (c *cluster) alive() error {
	for _, d := range c.daemons() {
		if err := d.alive(); err != nil {
			return err
		}
	}
	return nil
}

func (d *daemon) alive() error {
	select {
	case <-d.Exited():
		log := d.Log()
		return fmt.Errorf("%s exited by itself:\n%s", d.name, log[max(0, len(log)-2000):])
	default:
		return nil
	}
}

// converge waits until every lookupd lists every node.
func (c *cluster) converge(ctx context.Context) error {
	return await(ctx, c.patience, func() error {
		for _, d := range c.lookupds {
			if err := d.lists(ctx, len(c.nodes)); err != nil {
				return err
			}
		}
		return nil
	})
}

// lists fails unless a lookupd lists just that many nodes.
func (d *daemon) lists(ctx context.Context, nodes int) error {
	var listed struct{ Producers []struct{} }
	if err := d.get(ctx, "/nodes", &listed); err != nil {
		return err
	}
	if len(listed.Producers) != nodes {
		return fmt.Errorf("%s lists %d nodes, not %d", d.name, len(listed.Producers), nodes)
	}
	return nil
}

// web keeps no connection, so it holds none of a daemon's descriptors.
var web = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 30 * time.Second}

// call makes a request, and fails unless the status is 200.
func (d *daemon) call(ctx context.Context, method, path, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+d.Addr(launch.HTTP)+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := web.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s %.80s: %d %s", d.name, method, path, resp.StatusCode, excerpt(string(reply)))
	}
	return reply, err
}

func (d *daemon) get(ctx context.Context, path string, into any) error {
	reply, err := d.call(ctx, http.MethodGet, path, "")
	if err != nil {
		return err
	}
	return json.Unmarshal(reply, into)
}

// post calls each path in turn.
func (d *daemon) post(ctx context.Context, paths ...string) error {
	for _, path := range paths {
		if _, err := d.call(ctx, http.MethodPost, path, ""); err != nil {
			return err
		}
	}
	return nil
}
