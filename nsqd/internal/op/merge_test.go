package op

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/nsqd/internal/storage/diskqueue"
)

func TestEachMerged(t *testing.T) {
	one := func(first uint64) *Append {
		return &Append{Batch: diskqueue.Batch{First: first, Entries: []diskqueue.Entry{{Count: 1, Body: []byte("x")}}}}
	}
	const merged, apart = "2:1-4 3:op.Seal", "0:1-2 1:2-3 2:3-4 3:op.Seal"
	for name, tc := range map[string]struct {
		edit  func(second *Append)
		topic string
		want  string
	}{
		"a run":               {func(*Append) {}, "t", merged},
		"a last joined entry": {func(o *Append) { o.Entries[0].Joined = true }, "t", merged},
		"another topic":       {func(*Append) {}, "u", apart},
		"another log":         {func(o *Append) { o.Log++ }, "t", apart},
		"other ids":           {func(o *Append) { o.IDBase++ }, "t", apart},
		"a release":           {func(o *Append) { o.Release = true }, "t", apart},
		"a gap":               {func(o *Append) { o.First = 7 }, "t", "0:1-2 1:7-8 2:3-4 3:op.Seal"},
		"no entries":          {func(o *Append) { o.Entries = nil }, "t", "0:1-2 1:2-2 2:3-4 3:op.Seal"},
		"a seal":              {func(o *Append) { o.Seal = true }, "t", "0:1-2 2:2-4 3:op.Seal"},
		"a large body":        {func(o *Append) { o.Entries[0].Body = make([]byte, maxMerged) }, "t", "0:1-2 2:2-4 3:op.Seal"},
	} {
		second := one(2)
		tc.edit(second)
		src := Encode(Encode(Encode(Encode(nil, "t", one(1)), tc.topic, second), "t", one(3)), "t", Seal{})
		var visits []string
		err := EachMerged(src, func(last int, _ string, o Op) error {
			what := fmt.Sprintf("%T", o)
			if o, ok := o.(*Append); ok {
				what = fmt.Sprintf("%d-%d", o.First, o.End())
				for i := 0; i < len(o.Entries)-1; i++ {
					if o.Entries[i].Joined {
						t.Errorf("%s: two publishes were joined", name)
					}
				}
			}
			visits = append(visits, fmt.Sprint(last, ":", what))
			return nil
		})
		if got := strings.Join(visits, " "); got != tc.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, tc.want)
		}
	}
}
