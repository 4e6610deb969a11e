package tools

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

func TestToolsWorkWithOddSettingsAsNSQsDo(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		node, e := sharedNode(t), newEndpoint(t, justBody)
		for program, flags := range map[string]string{
			"nsq_to_http": "--status-every=-1 --http-client-connect-timeout=0 --http-client-request-timeout=0 --post=nowhere --post=" + e.url,
			"nsq_to_nsq":  "--status-every=-1 --destination-topic=copies --destination-nsqd-tcp-address=" + node.TCP,
			"nsq_to_file": "--topic=a/b --topic-refresh=0 --rotate-size=-1 --rotate-interval=-1s --max-in-flight=1 --output-dir=" + t.TempDir(),
		} {
			if _, log := relay(t, kit, program, []string{"a"}, strings.Fields(flags)...); kit == rig.Millrace {
				expect(t, rig.Result{Stderr: log}, 0, "using 0")
			}
		}
		e.expect(t, "a")
		expect(t, run(t, kit, "a\n", "to_nsq", "--rate=-1", "--topic", rig.Name(t), "--nsqd-tcp-address", node.TCP), 0)
	})
}
