package tools

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

const policyFile = `[[policy]]
topic = "a"
channel = "c"
bind = ["eu.*", "say \"é\""]
forward_to = "b"
rate = 2.5

[[policy]]
topic = "jobs"
scope = "cluster"

[[policy]]
topic = "jobs*"
replicas = 3
retention = "72h"
`

func TestPolicyFiles(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, 3)
	lookupd := c.Lookupds[0]
	policy := func(answer string, args ...string) rig.Result {
		return rig.Millrace.Pipe(t, answer, "nsqctl", append([]string{"--address=" + lookupd.HTTP, "--timeout=30s", "policy"}, args...)...)
	}
	export := func() string { return expect(t, policy("", "export"), 0).Stdout }
	everyNode := func(result string) (rows []string) {
		for _, node := range c.Nodes {
			rows = append(rows, node.HTTP+" "+result)
		}
		return rows
	}

	// The file's forward would close a loop with the first, and its replicas rule out the second's sync.
	lookupd.Put(t, "/policy?topic=b&channel=c", `{"forward_to":"a","rate":5.0}`).OK()
	lookupd.Put(t, "/policy?topic=jobs*", `{"sync":"write","max_bytes":9007199254740993}`).OK()
	before := export()
	expect(t, policy("", "diff", rig.File(t, "exported.toml", before)), 0)
	expect(t, policy("", "apply", rig.File(t, "exported.toml", before), "--prune"), 0, everyNode("unchanged")...)

	file := rig.File(t, "policies.toml", "\ufeff"+strings.ReplaceAll(policyFile, "\n", "\r\n"))
	expect(t, policy("", "diff", file), 1, "makes the policy a/c", `sync: "write" -> unset`, "deletes the policy b/c", "differ")
	expect(t, policy("n\n", "apply", file, "--prune"), 1, "It deletes the policy b/c", "nothing was changed")
	expect(t, policy("", "apply", file, "--yes"), 1, "the policy a/c", "loop")
	for text, want := range map[string]string{
		"":                                  "has no policies",
		"# nothing\n":                       "has no policies",
		policyFile + "max_age = \"soon\"\n": `line 16: policy: "max_age"`,
		policyFile + "homes = [\"v\"]\n":    `line 16: policy: "homes"`,
		policyFile + "paused = yes\n":       "line 16",
		policyFile + "[[policies]]\ntopic = \"x\"\n":                                    `line 16: "policies"`,
		policyFile + "[[policy]]\ntopic = \"jobs\"\n":                                   "line 16: policy: an earlier table",
		policyFile + "[[policy]]\ntopic = \"b\"\nchannel = \"d\"\nforward_to = \"a\"\n": `line 19: policy: "forward_to"`,
	} {
		expect(t, policy("", "apply", rig.File(t, "bad.toml", text), "--prune", "--yes"), 1, want)
	}
	equal(t, export(), before)

	expect(t, policy("y\n", "apply", file, "--prune"), 0, everyNode("done")...)
	equal(t, export(), policyFile)
	expect(t, policy("", "diff", file), 0)

	lookupd.Put(t, "/policy?topic=other", `{"retention":"1h"}`).OK()
	c.Nodes[2].Kill()
	longer := strings.Replace(policyFile, "72h", "96h", 1)
	expect(t, policy("", "apply", rig.File(t, "longer.toml", longer), "--yes"), 3,
		`retention: "72h" -> "96h"`, c.Nodes[0].HTTP+" done", c.Nodes[2].HTTP+" missing")
	equal(t, export(), longer+"\n[[policy]]\ntopic = \"other\"\nretention = \"1h\"\n")
}

func TestApplyStopsAtARefusalAndSaysSo(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t, "--token-file="+rig.File(t, "tokens", "shop admin secret topics=a,c"))
	file := rig.File(t, "policies.toml", `policy = [{topic = "a", paused = true}, {topic = "b", paused = true}, {topic = "c", paused = true}]`)
	expect(t, rig.Millrace.Run(t, "nsqctl", "--address="+node.HTTP, "--token-file="+rig.File(t, "token", "secret"), "policy", "apply", file, "--yes"),
		1, "Only the first 1 of 3 changes were made", node.HTTP+" failed", `leaves out "b"`)
	equal(t, len(node.Get(t, "/policy").JSON().List("policies")), 1)
}

func TestFilesNeitherTakeNorEndAPause(t *testing.T) {
	t.Parallel()
	node := rig.Millrace.NSQD(t)
	ctl := func(args ...string) rig.Result {
		return rig.Millrace.Run(t, "nsqctl", append([]string{"--address=" + node.HTTP, "--yes"}, args...)...)
	}
	const text = "[[policy]]\ntopic = \"listed\"\nretention = \"1h\"\n\n[[policy]]\ntopic = \"old.*\"\npaused = true\n"
	file := rig.File(t, "policies.toml", text)
	expect(t, ctl("policy", "apply", file), 0)
	for _, name := range []string{"listed", "unlisted/c"} {
		expect(t, ctl("create", name), 0)
		expect(t, ctl("pause", name), 0)
	}
	equal(t, expect(t, ctl("policy", "export"), 0, "the pause of unlisted/c is left out").Stdout, text)
	expect(t, ctl("policy", "diff", file), 0, "listed is paused")

	expect(t, ctl("policy", "set", "unlisted/c", "rate=5"), 0)
	expect(t, ctl("policy", "apply", file, "--prune"), 0, "rate: 5 -> unset", "nsqctl unpause unlisted/c")
	expect(t, ctl("policy", "list"), 0, "listed cluster paused=true retention=1h", "unlisted/c cluster paused=true")

	expect(t, ctl("policy", "apply", rig.File(t, "resume.toml", `policy = [{topic = "listed", paused = false}]`), "--prune"), 0,
		"paused: true -> false", "deletes the policy old.*")
}
