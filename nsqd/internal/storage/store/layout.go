package store

import (
	"strings"

	"github.com/millrace/millrace/pkg/protocol"
)

// CatalogName is the file, in a store's folder, that lists what must be there.
const CatalogName = "catalog.journal"

// CancelsName is the file, in a topic's directory, that lists its cancelled messages.
const CancelsName = "cancels.journal"

// CostOfLosingCancels says for people what is lost with that.
const CostOfLosingCancels = "cancelled messages may be delivered"

const (
	stateName = "topic.journal"
	// A deleted topic is renamed to this prefix, then removed at leisure.
	deletedPrefix = "deleted-"
)

// A nameForm maps names to file names. The prefix and suffix defuse "." and
// ".." and the names that Windows reserves; a capital letter is written as
// "+" and its small one, as some file systems fold case.
type nameForm struct{ prefix, suffix string }

var (
	topicDirs    = nameForm{"topic-", ".d"}
	channelFiles = nameForm{"channel-", ".journal"}
)

// TopicOfDir returns the topic that a directory in a store's folder holds.
func TopicOfDir(dir string) (topic string, ok bool) { return topicDirs.name(dir) }

// ChannelOfFile returns the channel whose journal a file in a topic's
// directory is.
func ChannelOfFile(file string) (channel string, ok bool) { return channelFiles.name(file) }

func (f nameForm) file(name string) string {
	b := []byte(f.prefix)
	for _, c := range []byte(name) {
		if 'A' <= c && c <= 'Z' {
			b = append(b, '+', c-'A'+'a')
		} else {
			b = append(b, c)
		}
	}
	return string(b) + f.suffix
}

func (f nameForm) name(file string) (string, bool) {
	parts := strings.Split(strings.TrimSuffix(strings.TrimPrefix(file, f.prefix), f.suffix), "+")
	name := parts[0]
	for _, part := range parts[1:] {
		if part != "" {
			name += strings.ToUpper(part[:1]) + part[1:]
		}
	}
	return name, protocol.ValidName(name) && f.file(name) == file
}
