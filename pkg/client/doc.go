// Package client holds helpers for using Millrace's additions to NSQ from
// go-nsq, which stays the client.
//
//   - [Options] puts publish options on a topic's name, escaped.
//   - [EnableMetadata] and [HandlerFunc] give a consumer keys and headers.
//   - [Node] makes requests, answers them, and confirms a finish.
//   - [Pool] publishes to a whole cluster, and keeps each key with its node.
//
// Sequence, order, deduplication and staging hold on one node, unless the
// topic's policy has scope = "cluster".
//
// The structs may gain fields, so write their literals with field names.
package client
