package contrib

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
	"github.com/millrace/millrace/pkg/launch"
)

func TestConfigsAsShipped(t *testing.T) {
	t.Parallel()
	node := runConfigs(t, func(text string) string { return text })
	node.Await(t, "/policy?topic=orders&channel=billing", rig.Object{
		"effective": rig.Object{"max_attempts": rig.Object{"value": 5, "source": "local"}},
	})
}

func TestConfigsWithOptionalLines(t *testing.T) {
	t.Parallel()
	cert := rig.NewAuthority(t).Issue(t, "server")
	keys := rig.File(t, "gossip.keys", base64.StdEncoding.EncodeToString(make([]byte, 32)))
	paths := strings.NewReplacer(
		"/etc/nsq/gossip.keys", keys,
		"/etc/nsq/tokens", rig.File(t, "tokens", "ops admin "+strings.Repeat("a", 64)),
		"/etc/nsq/cert.pem", cert.CertFile,
		"/etc/nsq/key.pem", cert.KeyFile,
	)
	optional := regexp.MustCompile(`(?m)^#(\w+ = )`)
	node := runConfigs(t, func(text string) string {
		return paths.Replace(optional.ReplaceAllString(text, "$1"))
	}, "--gossip-key-file="+keys)
	node.Post(t, "/pub?topic=orders", "a").Fails(401, "UNAUTHORIZED")
}

// runConfigs runs each daemon on its edited example, and returns the nsqd.
// Flags replace the examples' addresses, data path and cluster name, so that
// the daemons meet at a seed on loopback.
func runConfigs(t *testing.T, edit func(string) string, seedFlags ...string) *rig.Daemon {
	t.Helper()
	config := func(program string) string {
		return "--config=" + rig.File(t, program+".cfg", edit(read(t, "config/"+program+".cfg")))
	}
	name := "--cluster-name=" + rig.Name(t)
	seed := rig.Millrace.Lookupd(t, append(seedFlags, name, rig.Gossip)...)
	join := "--join=" + seed.Gossip
	const noHTTPS = "--https-address="

	lookupd := rig.Millrace.Lookupd(t, config("nsqlookupd"), name, join, noHTTPS)
	node := rig.Millrace.NSQD(t, config("nsqd"), name, join, noHTTPS)
	lookupd.AwaitNodes(t, node)
	admin := rig.Millrace.Admin(t, config("nsqadmin"), "--lookupd-http-address="+lookupd.HTTP)
	admin.Await(t, "/api/nodes", rig.Object{"nodes": []rig.Object{{"tcp_port": rig.Port(node.TCP)}}})

	for _, d := range []*rig.Daemon{admin, node, lookupd} {
		if strings.Contains(d.Log(), "unknown key") {
			t.Errorf("%s does not know a key of its example", d)
		}
	}
	return node
}

// An orchestrator may start no second node before the first is ready.
func TestDeploymentsReplicate(t *testing.T) {
	t.Parallel()
	_, manifest, _ := strings.Cut(read(t, "kubernetes/nsqd.yaml"), "nsqd.cfg: |")
	manifest, _, _ = strings.Cut(manifest, "---")
	for name, text := range map[string]string{"kubernetes": manifest, "compose": read(t, "docker/nsqd.cfg")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := "--config=" + rig.File(t, "nsqd.cfg", text)
			c := rig.StartCluster(t, 1, 1, config)
			first := c.Nodes[0]
			first.Get(t, "/ready").Is("OK")
			for range 2 {
				c.AddNode(t, launch.Config{Args: []string{config}})
			}
			first.Publish(t, "any", "kept")
			rig.Must(t, first.Process.Wipe())
			c.Lookupds[0].Discover(t, "any", "reader", nil).Await(t, "kept")
		})
	}
}

func TestDeploymentsUseKnownFlags(t *testing.T) {
	t.Parallel()
	flags := regexp.MustCompile(`--[a-z-]+`)
	for _, program := range []string{"nsqd", "nsqlookupd", "nsqadmin"} {
		help := rig.Millrace.Run(t, program, "--help")
		known := setOf(flags.FindAllString(help.Stdout+help.Stderr, -1))
		for file, lines := range map[string]string{
			"systemd/" + program + ".service": `ExecStart=.*`,
			"docker/compose.yaml":             `command: ` + program + ` .*`,
			"kubernetes/" + program + ".yaml": `- --.*`,
		} {
			commands := regexp.MustCompile(lines).FindAllString(read(t, file), -1)
			used := flags.FindAllString(strings.Join(commands, "\n"), -1)
			expectAmong(t, file, used, known)
		}
	}
}
