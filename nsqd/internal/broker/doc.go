// Package broker holds the words that the edges, the node and the packages
// below this one share: what is published and delivered, limits, figures and
// errors. The work is done in those packages:
//
//   - topic decides: it turns requests, policies and time into ops.
//   - move takes messages from one topic to another.
//   - delivery shares one channel's messages among its consumers.
//   - retention says what to free, and when.
//   - read finds messages in a topic's log.
//   - queue is a channel's state machine.
//
// They know no protocol, and trust their callers to have checked names and sizes.
package broker
