package store_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/op"
	"github.com/millrace/millrace/nsqd/internal/storage/store"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

func TestCatalogStaysSmallAsTopicsComeAndGo(t *testing.T) {
	const topics, most = 1800, 260 << 10 // their changes take 306 KiB
	r := newReplica(t)
	apply := func(topic string, o op.Op) {
		must(t, r.Apply(topic, o))
		must(t, r.Checkpoint())
	}
	apply("lasting", op.CreateTopic{Log: 7})
	for i := range topics {
		name := fmt.Sprintf("%064d", i)
		apply(name, op.CreateTopic{Log: 7})
		apply(name, op.DeleteTopic{})
	}
	catalog, err := vfs.ReadFile(r.disk, filepath.Join("topics", store.CatalogName))
	if err != nil || len(catalog) > most {
		t.Errorf("the catalog has %d bytes, want at most %d: %v", len(catalog), most, err)
	}
}
