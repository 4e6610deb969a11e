//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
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
	members         *launch.Cluster
	nodes, lookupds []*daemon // the members, with their hosts
	network         *network  // nil without namespaces
	smallDisk       string    // its mount point, if there is one
}

// A daemon is one member of a cluster.
type daemon struct {
	*launch.Daemon
	host *host // nil without namespaces
}

// startCluster returns once every lookupd lists every node.
func startCluster(ctx context.Context, s *settings, l layout) (*cluster, error) {
	root, err := os.MkdirTemp(s.dir, "cluster")
	if err != nil {
		return nil, err
	}
	c := &cluster{settings: s, members: &launch.Cluster{Dir: root}}
	if !l.v1 {
		c.members.Name = filepath.Base(root)
	}
	if err := c.populate(ctx, l); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *cluster) populate(ctx context.Context, l layout) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	if l.namespaces {
		if c.network, err = newNetwork(c.members.Dir); err != nil {
			return err
		}
		if !c.stock {
			l.args = append(slices.Clip(l.args), "--http-open") // the harness is no loopback peer here
		}
	}
	for range l.lookupds {
		d, err := c.place(ctx, c.members.AddLookupd, launch.Config{Path: filepath.Join(c.bin, "nsqlookupd")})
		if err != nil {
			return err
		}
		c.lookupds = append(c.lookupds, d)
	}
	for i := range l.nodes {
		config := launch.Config{Path: filepath.Join(c.bin, "nsqd"), Args: l.args}
		if i == 0 && l.smallDisk {
			disk := filepath.Join(c.members.Dir, "small")
			if err := errors.Join(os.Mkdir(disk, 0o700), mountSmallDisk(disk)); err != nil {
				return err
			}
			c.smallDisk, config.DataPath = disk, filepath.Join(disk, "data")
		}
		d, err := c.place(ctx, c.members.AddNode, config)
		if err != nil {
			return err
		}
		c.nodes = append(c.nodes, d)
	}
	return c.converge(ctx)
}

// place adds a member: on a host of its own, if there is a network.
func (c *cluster) place(ctx context.Context, add func(context.Context, launch.Config) (*launch.Daemon, error), config launch.Config) (d *daemon, err error) {
	d = new(daemon)
	if c.network != nil {
		if d.host, err = c.network.addHost(); err != nil {
			return nil, err
		}
		config.Host, config.Wrapper = d.host.ip, d.host.inside()
	}
	d.Daemon, err = add(ctx, config)
	return d, err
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
	_ = os.RemoveAll(c.members.Dir) // tried again at exit
}

// restart kills d if it is running, and starts it again.
func (c *cluster) restart(ctx context.Context, d *daemon) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	return d.Restart(ctx, c.members.Join()...)
}

// stop ends d with SIGTERM, and wants exit status 0.
func (c *cluster) stop(ctx context.Context, d *daemon) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	return d.Stop(ctx)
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
		return fmt.Errorf("%s exited by itself:\n%s", d.Name(), log[max(0, len(log)-2000):])
	default:
		return nil
	}
}

// converge waits until the members list every node.
func (c *cluster) converge(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	return c.members.Settle(ctx)
}

// lists fails unless a lookupd lists just that many nodes.
func (d *daemon) lists(ctx context.Context, nodes int) error {
	ctx, cancel := context.WithTimeout(ctx, web.Timeout)
	defer cancel()
	listed, err := d.Listed(ctx, "/nodes")
	if err == nil && len(listed) != nodes {
		err = fmt.Errorf("%s lists %d nodes, not %d", d.Name(), len(listed), nodes)
	}
	return err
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
		err = fmt.Errorf("%s: %s %.80s: %d %s", d.Name(), method, path, resp.StatusCode, excerpt(string(reply)))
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
