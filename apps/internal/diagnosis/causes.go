package diagnosis

import "strings"

// A cause is a kind of finding. In its advice, HERE stands for the place.
type cause struct{ kind, title, advice string }

func (c cause) adviceAt(p Place) string { return strings.ReplaceAll(c.advice, "HERE", p.Subject()) }

const startOrForget = "Start it on the same data, or if it is gone for good, run 'nsqctl forget HERE'."

// Of nodes and lookupds.
var (
	unreachable        = cause{"unreachable", "Node missing", "Check that it runs, and that its --broadcast-address and HTTP port can be reached from here."}
	lost               = cause{"lost", "Node missing", startOrForget}
	stopped            = cause{"stopped", "Node missing", startOrForget}
	lookupdUnreachable = cause{"unreachable", "Lookup daemon missing", "Start it: consumers that ask no other find no new node."}
	lookupdLost        = cause{"lost", "Lookup daemon missing", "Start it, or if it is gone for good, run 'nsqctl forget HERE'."}
	diskLost           = cause{"disk_lost", "Disk lost", "If the old data directory still exists, start the node on it. If not, accept the loss with 'nsqctl forget HERE'."}
	unhealthy          = cause{"unhealthy", "Node unhealthy", "See its log, and check its disk."}
	lowDisk            = cause{"low_disk", "Disk almost full", "Grow it, or see which topics take the space with 'nsqctl topics --by-node'."}
	diskFilling        = cause{"low_disk", "Disk filling", lowDisk.advice}
	draining           = cause{"draining", "Node draining", "'nsqctl drain' shows what it waits for."}
	stock              = cause{"stock", "Stock NSQ", ""}
	dedupFull          = cause{"dedup_full", "Dedup table full", "Shorten dedup_window, or raise --max-dedup-ids."}
	transactionsFull   = cause{"transactions_full", "Transaction table full", "Commit or abort what is prepared, shorten dedup_window, or raise --max-dedup-ids."}
	httpOpen           = cause{"http_open", "HTTP skips AUTH", "Give it a --token-file."}
	policiesDiffer     = cause{"policies_differ", "Config policies differ", "Compare them with 'nsqctl policy list', make the files the same, and restart it."}
	tokensDiffer       = cause{"tokens_differ", "Tokens differ", "Give every daemon the same --token-file, and send it SIGHUP."}
)

// Of the gossip.
var (
	noNodes    = cause{"no_nodes", "No nodes", "Check the nodes' --join."}
	standalone = cause{"standalone", "Gossip is off", ""}
	notJoined  = cause{"unjoined", "Not gossiping", "Give it --join."}
	notSettled = cause{"unjoined", "Not joined", "Check its --join, --cluster-name and gossip keys, and its log."}
	split      = cause{"split", "Cluster split", "Check --join and the gossip ports, TCP and UDP."}
	udpBlocked = cause{"udp_blocked", "UDP blocked", "Open the gossip ports for UDP too."}
	waiting    = cause{"waiting", "Waiting for policies", "Start those, or check its policies and POST /policy/confirm to it."}
)

// Of replication.
var (
	noLeader     = cause{"no_leader", "Volume has no leader", "Its messages wait until two of its nodes are back. If they are gone for good, see 'nsqctl help volume'."}
	fewCopies    = cause{"copies", "Too few copies", "Bring that node back, or add one and 'nsqctl forget' the old."}
	volumeFault  = cause{"volume", "Volume in trouble", "See that node's log."}
	noHome       = cause{"no_home", "Home missing", "Start a node that has a copy. If all are gone for good, unset the policy's scope and set it again."}
	noReplicas   = cause{"no_replicas", "Keeps one copy", "Upgrade it, and give it --join."}
	fewHolders   = cause{"few_holders", "Too few nodes for copies", "Add a node, or end a drain."}
	slowFailover = cause{"slow_failover", "Slow failover", "Upgrade it."}
	noGossipKey  = cause{"no_gossip_key", "No gossip key", "Give every daemon a --gossip-key-file."}
)

// Of topics and channels.
var (
	damaged        = cause{"damaged", "Damaged data", "See the nodes' logs, and 'nsqctl help verify'."}
	unrouted       = cause{"unrouted", "Unrouted messages", "Check the publishers' keys against the channels' bind, or publish with mandatory."}
	noChannel      = cause{"no_channel", "No channel", "Subscribe to it, or look for a misspelled topic."}
	topicPaused    = cause{"paused", "Topic paused", "To go on, run 'nsqctl unpause HERE'."}
	channelPaused  = cause{"paused", "Channel paused", topicPaused.advice}
	partlyPaused   = cause{"partly_paused", "Paused on some nodes", "Run 'nsqctl pause HERE' or 'nsqctl unpause HERE'."}
	deadLetters    = cause{"dead_letters", "Dead letters", "Mend the cause, and see 'nsqctl help redrive'."}
	newDeadLetters = cause{"dead_letters", "New dead letters", deadLetters.advice}
	noConsumer     = cause{"no_consumer", "No consumer", "Consumers must connect to every node, as they do through lookupds. Start one, or delete the channel."}
	rdyZero        = cause{"rdy_zero", "Consumers at RDY 0", "They may be backing off after errors, or have a max_in_flight below the number of nodes."}
	rateLimited    = cause{"rate", "Held back by its rate", "Raise the rate in its policy; 'nsqctl policy show HERE' says where that is set."}
	backoff        = cause{"backoff", "Keys in backoff", "See which fail with 'nsqctl peek HERE --state=deferred'. With max_attempts they become dead letters."}
	ordered        = cause{"order", "Held back by its order", "Make the handlers faster, or spread the messages over more keys."}
	keysFull       = cause{"keys_full", "Key table full", "Add consumers, or use fewer keys."}
	forwardBlocked = cause{"forward_blocked", "Forward blocked", "Make room in that topic, or change forward_to."}
	deadBlocked    = cause{"dead_topic_blocked", "Dead topic blocked", "Make room in that topic, or change dead_topic."}
	heldByNode     = cause{"held", "Held back by its node", "See what is reported of that node, and its log."}
	stuck          = cause{"stuck", "Stuck messages", "See who holds what with 'nsqctl peek HERE --state=in_flight'."}
	failing        = cause{"stuck", "Stuck messages", "See the consumers' logs. With max_attempts it becomes a dead letter."}
	behind         = cause{"behind", "Consumers behind", "Add consumers, or raise their max_in_flight."}
)
