package metrics

import "github.com/millrace/millrace/nsqd/internal/node/stats"

func nodeFamily() *family[stats.Report] {
	type node = stats.Report
	f := &family[node]{prefix: "nsq_"}
	f.gauge("healthy", "1 unless the disk is full or failing.", func(n *node) float64 { return bit(n.Health == stats.Health(nil)) })
	f.gauge("awaiting_policies", "1 while the node's policies may be stale, and it holds back what they decide.",
		func(n *node) float64 { return bit(n.AwaitingPolicies) })
	f.gauge("draining", "1 while the node is draining.", func(n *node) float64 { return bit(n.Draining) })
	f.gauge("topics", "Topics on this node.", func(n *node) float64 { return float64(len(n.Topics)) })
	return f
}

func buildFamily() *family[stats.Report] {
	f := &family[stats.Report]{prefix: "nsq_"}
	f.gauge("build_info", "Always 1; the labels give the versions.", func(*stats.Report) float64 { return 1 })
	return f
}

func diskFamily() *family[stats.Report] {
	f := &family[stats.Report]{prefix: "nsq_"}
	f.gauge("free_bytes", "Free space on the data directory's file system.", func(n *stats.Report) float64 { return float64(n.FreeBytes) })
	return f
}

func topicFamily() *family[stats.Topic] {
	type topic = stats.Topic
	f := &family[topic]{prefix: "nsq_topic_"}
	f.gauge("depth", "Messages that have not reached the channels.", func(t *topic) float64 { return float64(t.Depth) })
	f.gauge("unreplicated_depth", "Messages in one copy, although the topic's policy asks for three.", func(t *topic) float64 { return float64(t.UnreplicatedDepth) })
	f.gauge("channels", "Channels of the topic.", func(t *topic) float64 { return float64(len(t.Channels)) })
	f.gauge("paused", "1 while the topic is paused.", func(t *topic) float64 { return bit(t.Paused) })
	f.gauge("dead", "1 if the topic holds dead letters.", func(t *topic) float64 { return bit(t.Dead) })
	f.gauge("disk_bytes", "Size of the topic's log.", func(t *topic) float64 { return float64(t.DiskBytes) })
	f.gauge("segments", "Files in the topic's log.", func(t *topic) float64 { return float64(t.Segments) })
	f.gauge("staged", "Prepared messages that await commit or abort.", func(t *topic) float64 { return float64(t.Staged) })
	f.counter("messages", "Messages published.", func(t *topic) uint64 { return t.Messages })
	f.counter("message_bytes", "Body bytes published.", func(t *topic) uint64 { return t.MessageBytes })
	f.counter("dropped", "Messages dropped by a limit.", func(t *topic) uint64 { return t.Dropped })
	f.counter("duplicates", "Publishes that were not stored, as their dedup id had been seen.", func(t *topic) uint64 { return t.Duplicates })
	f.counter("cancelled", "Messages that were cancelled or erased.", func(t *topic) uint64 { return t.Cancelled })
	f.counter("unrouted", "Messages that no channel binds.", func(t *topic) uint64 { return t.Unrouted })
	f.counter("damaged", "Messages lost to damage on disk.", func(t *topic) uint64 { return t.Damaged })
	return f
}

func channelFamily() *family[stats.Channel] {
	type channel = stats.Channel
	f := &family[channel]{prefix: "nsq_channel_"}
	f.gauge("depth", "Messages that wait for delivery.", func(c *channel) float64 { return float64(c.Depth) })
	f.gauge("in_flight", "Messages delivered and not yet answered.", func(c *channel) float64 { return float64(c.InFlight) })
	f.gauge("deferred", "Messages that wait out a delay.", func(c *channel) float64 { return float64(c.Deferred) })
	f.gauge("clients", "Subscribed connections.", func(c *channel) float64 { return float64(c.ClientCount) })
	f.gauge("paused", "1 while the channel is paused.", func(c *channel) float64 { return bit(c.Paused) })
	f.gauge("oldest_age_seconds", "How long the oldest unfinished message has been due.", func(c *channel) float64 { return c.OldestAge.Seconds() })
	f.gauge("pinned_bytes", "Bytes of the log that the channel keeps on disk.", func(c *channel) float64 { return float64(c.PinnedBytes) })
	f.counter("messages", "Messages that arrived from the topic.", func(c *channel) uint64 { return c.Messages })
	f.counter("finished", "Messages that consumers finished.", func(c *channel) uint64 { return c.Finished })
	f.counter("requeued", "Deliveries that a consumer requeued.", func(c *channel) uint64 { return c.Requeued })
	f.counter("timed_out", "Deliveries that timed out.", func(c *channel) uint64 { return c.TimedOut })
	f.counter("dead", "Messages moved to the dead topic.", func(c *channel) uint64 { return c.Dead })
	f.counter("dropped", "Messages dropped by a limit.", func(c *channel) uint64 { return c.Dropped })
	f.counter("damaged", "Messages skipped as damaged.", func(c *channel) uint64 { return c.Damaged })
	return f
}

// latencyFamily is untyped. Only a summary may have the label quantile, and a
// summary needs a sum and a count since the start, which a recent window lacks.
func latencyFamily() *family[stats.Percentile] {
	f := &family[stats.Percentile]{prefix: "nsq_channel_"}
	f.untyped("e2e_processing_latency_seconds", "Recent time from publish to finish.", func(p *stats.Percentile) float64 { return p.Value.Seconds() })
	return f
}

func bit(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
