package metrics

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/node"
	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/nsqd/internal/storage/vfs"
)

func TestScrapeAllocatesLittleForEachSeries(t *testing.T) {
	o := node.DefaultOptions()
	o.FS, o.Dir, o.Logger = vfs.Memory(), "data", slog.New(slog.DiscardHandler)
	b, err := node.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	for i := range 500 {
		topic, err := b.CreateTopic(fmt.Sprint("t", i%10))
		if err == nil {
			_, err = topic.CreateChannel(fmt.Sprint("c", i))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	handler, series := New().Handler(&stats.Source{Broker: b}), 0
	allocations := testing.AllocsPerRun(1, func() {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		series = strings.Count(w.Body.String(), "\nnsq_channel_")
	})
	if each := allocations / float64(series); each > 6 {
		t.Errorf("%.1f allocations for each of %d series, want 6 at most", each, series)
	}
}
