package nsqd

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// v2 adds the catalog, the logs' epochs, a key index, cancels, priorities, and a
// message that only the write-ahead log still has.
var v2 = fixture{dir: "testdata/v2", oldID: "1cfeab5610236aba", ids: `
	3c54ed153dfecf05 3c54ed153dfecf06 6d222fdef74941f2 2e7b9f70579705e2 2e7b9f70579705e4 708a517d6ba6c9c1
	022711d78e154695 022711d78e154696 035b85bba57569cc 035b85bba57569cd 035b85bba57569ce 035b85bba57569c6
	035b85bba57569cb 035b85bba57569ca 035b85bba57569cd 035b85bba57569ce 035b85bba57569cb 3319a9fa662f9381
	035b85bba57569c8 1cfeab5610236abc 6bf176cb57b2b8b6 4f3deb1c1fc55763 4f2847ff3e7a6ad5 4f2847ff3e7a6ad8
	2d08b96ac22ceb49 62dea29ee93122e3 62dea29ee93122e4 62dea29ee93122e5 62dea29ee93122e6 62dea29ee93122e7`, more: `
v2.cancels paused=false dead=false depth=0 staged=0
  c paused=false
    "first body" (10) at=946684801000000000 attempts=0 keys=[first]
    "last body" (9) at=946684801000000000 attempts=0 keys=[last]
v2.company paused=false dead=false depth=1 staged=0
v2.logged paused=false dead=false depth=0 staged=0
  c paused=false
    "copied" (6) at=946684804500000000 attempts=0
v2.ranks paused=false dead=false depth=0 staged=0
  fair paused=false
    "low" (3) at=946684801000000000 attempts=0 priority=low
    "flood 1" (7) at=946684801000000000 attempts=0 keys=[flood]
    "flood 2" (7) at=946684801000000000 attempts=0 keys=[flood]
    "other" (5) at=946684801000000000 attempts=0 keys=[other]
    "high" (4) at=946684801000000000 attempts=0 priority=high
`}

// TestFormatV2 is [TestFormatV1] for the second format.
func TestFormatV2(t *testing.T) {
	n, dir := v2.check(t)

	n.expect("GET /topic/find?topic=v2.cancels&key=cancelled", 200, `"channels":{"c":{"state":"cancelled"`)
	n.expect("GET /topic/find?topic=v2.cancels&key=erased", 200, `"messages":[]`)
	n.expect("POST /channel/seek?topic=v2.cancels&channel=c&to=oldest", 200, `"position":"seq:1"`)
	n.expectPull("topic=v2.cancels&channel=c", "first body", "last body")
	n.expectPull("topic=v2.ranks&channel=fair", "high", "flood 1", "other", "flood 2", "low")

	// The look-up of History's key would have replaced an index that it could not read.
	const keyIndex = "topics/topic-+history.d/00000000000000000001.key"
	if before, after := readFile(t, v2.dir, keyIndex), readFile(t, dir, keyIndex); !bytes.Equal(before, after) {
		t.Errorf("the key index was %x, and is %x", before, after)
	}
}

// expectPull takes all that a channel has ready.
func (n *testNode) expectPull(channel string, want ...string) {
	n.t.Helper()
	var pulled struct{ Messages []peekedMessage }
	n.callJSON("POST /channel/pull?max=10&wait=30s&"+channel, &pulled)
	var got []string
	for _, m := range pulled.Messages {
		got = append(got, m.Body)
	}
	if !slices.Equal(got, want) {
		n.t.Errorf("%s: got %q, want %q", channel, got, want)
	}
}

func readFile(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}
