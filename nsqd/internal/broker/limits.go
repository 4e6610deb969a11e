package broker

import "time"

// Limits are the node's settings that hold for every topic and channel.
type Limits struct {
	// MemQueueSize caps what waits in an ephemeral topic or channel.
	MemQueueSize int

	MsgTimeout, MaxMsgTimeout, MaxReqTimeout time.Duration

	// Limits on consumers per channel, topics, and channels per topic. Zero
	// means none. What is on disk at the start is always opened.
	MaxChannelConsumers, MaxTopics, MaxChannels int

	// LatencyWindow, unless zero, turns on the measuring of end-to-end latency.
	LatencyWindow time.Duration
}

// A Directory tells the cluster what this node holds, and the node what the
// cluster expects of a new topic.
type Directory interface {
	// Channels returns the channels that a topic new to this node should
	// get. It may block. Settled is false until the first sync with the
	// cluster, after which the owner calls the node's Settle.
	Channels(topic string) (names []string, settled bool)
	// Added and Removed report a topic (channel is empty) or a channel. Other
	// changes of that topic wait for them: they must not block or call back.
	Added(topic, channel string)
	Removed(topic, channel string)
	// Withdrawn is Removed for a name that nobody has deleted: the last volume
	// that had it is no longer served here.
	Withdrawn(topic, channel string)
}
