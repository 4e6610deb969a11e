package conformance

import (
	"testing"

	"github.com/millrace/millrace/apps/internal/rig"
)

// A difference is something that Millrace and NSQ 1.3.0 do differently. Its
// probe says what a kit did, which must be what the row says for that kit.
type difference struct {
	name            string
	probe           func(*testing.T, rig.Kit) string
	stock, millrace string
}

// notRun marks what stock NSQ cannot be asked: it lacks the flag, or would crash or hang.
const notRun = "not run"

var differences = map[string][]difference{
	"mended quirks": {
		{"MPUB over max-body-size that claims less", probeUnderstatedBatch, "OK", "E_BAD_BODY"},
		{"topic of a bad MPUB", probeTopicOfBadBatch, "created", "absent"},
		{"second IDENTIFY", probeSecondIdentify, "first applies", "second applies"},
		{"sample_rate 1", probeSampleRate, "2%", "1%"},
		{"output_buffer_timeout -1", probeNoFlushTimer, notRun, "delivered"},
		{"delays beyond mem-queue-size", probeSpilledDelays, "1 of 3 deferred", "3 of 3 deferred"},
		{"disk refuses writes", probeDiskFailure,
			"E_PUB_FAILED E_MPUB_FAILED E_DPUB_FAILED, /pub 503 EXITING, /ping 500",
			"E_PUB_FAILED E_MPUB_FAILED E_DPUB_FAILED, /pub 507 DISK_FULL, /ping 200"},
		{"debug actions", probeDebugActions, "500 500", "200 200"},
		{"pub_counts of two topics", probePubCounts, "1 listed", "2 listed"},
		{"name of a TLS 1.3 suite", probeCipherName, "Unknown", "TLS"},
		{"statsd interval under a second", probeQuickStatsd, notRun, "pushed"},
		{"TOML 0 as a boolean", probeIntegerBool, "true", "false"},
		{"V1 IDENTIFY of negative size", probeNegativeSize, notRun, "E_BAD_BODY"},
		{"ephemeral name after a disconnect", probeLingeringName, "lingers", "gone"},
		{"deleting topic *", probeWildcardDelete, "deletes all", "deletes none"},
	},
	"added to NSQ after 1.3.0": {
		{"defer on /mpub", probeDeferredBatch, "0 deferred", "2 deferred"},
		{"max-defer-timeout", probeMaxDefer, notRun, "OK E_INVALID, HTTP 200 400"},
		{"auth by POST", probeAuthPost, notRun, `POST application/json {"common_name":[""],"secret":["s"],"tls":["false"]}`},
		{"topology keys", probeTopologyKeys, notRun, "present"}, // later builds have them, and also say 1.3.0
		{"topology reported", probeTopologyReported, notRun, "IDENTIFY r/z, /info r/z, client cr/cz, /nodes r/z"},
		{"topology-aware consumption", probeLocality, notRun, "zone first, region second, global third"},
	},
	"deliberate": {
		{"millrace_version", probeOwnVersion, "absent", "present"},
		{"DPUB for a day", probeLongDelay, "E_INVALID", "OK"},
		{"messages after SIGKILL", probeCrash, "0 of 3", "3 of 3"},
		{"delay after a restart", probeDelayAfterRestart, "0 deferred", "1 deferred"},
		{"order of a backlog", probeOrder, notRun, "as published"},
		{"backend_depth of a part-read backlog", probeBackendDepth, notRun, "depth 6, backend_depth 1"},
		{"lookup routes on nsqd", probeNodeLookup, "404 404 404 404", "200 200 200 200"},
		{"channel unregistered by its last node", probeUnregisteredChannel, "lingers", "gone"},
		{"misspelt TOML key", probeMisspeltKey, "silence", "names msg_timeout"},
	},
}

func TestDifferences(t *testing.T) {
	rig.EachKit(t, func(t *testing.T, kit rig.Kit) {
		for kind, rows := range differences {
			for _, row := range rows {
				want := row.millrace
				if kit == rig.Stock {
					want = row.stock
				}
				if want == notRun {
					continue
				}
				t.Run(kind+"/"+row.name, func(t *testing.T) {
					t.Parallel()
					if got := row.probe(t, kit); got != want {
						t.Errorf("got %q, want %q", got, want)
					}
				})
			}
		}
	})
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// answer sends a command on a new connection, and returns the first word of the reply.
func answer(t *testing.T, node *rig.Daemon, line, body string) string {
	t.Helper()
	c := node.Dial(t)
	c.SendBody(line, body)
	return c.Reply().Code()
}

// deferredOf waits until channel "c" holds n messages, and returns how many are deferred.
func deferredOf(t *testing.T, node *rig.Daemon, topic string, n int64) (deferred int64) {
	t.Helper()
	rig.Until(t, "all messages reach the channel", func() bool {
		channel := node.Channel(t, topic, "c")
		deferred = channel.Int("deferred_count")
		return deferred+channel.Int("depth") == n
	})
	return deferred
}
