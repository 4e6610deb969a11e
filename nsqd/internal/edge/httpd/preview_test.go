package httpd

import (
	"encoding/json"
	"testing"
)

// preview returns what a preview counts, and the parameter that keeps an action to that.
func preview(t *testing.T, n *testNode, route string) (messages int, bound string) {
	t.Helper()
	var p struct {
		Bound               string
		Backlog, Unfinished int
	}
	if err := json.Unmarshal([]byte(n.want("GET "+route+onC, "", 200)), &p); err != nil {
		t.Fatal(err)
	}
	return p.Backlog + p.Unfinished, "&bound=" + p.Bound
}

func TestABoundLeavesWhatCameLater(t *testing.T) {
	for _, tc := range []struct {
		name, first, preview, action string
		status                       int
		reply                        string
		left                         int
	}{
		{"empty a channel", "", "/channel/preview", "/channel/empty?", 200, `{"dropped":2}`, 3},
		{"empty a topic", "/topic/pause", "/topic/preview", "/topic/empty?", 200, `{"dropped":2}`, 3},
		{"seek", "", "/channel/preview", "/channel/seek?to=newest&", 200, `"position":"seq:3"`, 3},
		{"trim", "", "/topic/preview", "/topic/trim?before=newest&force=true&", 200, "", 3},
		{"delete a channel", "", "/channel/preview", "/channel/delete?", 409, "", 5},
		{"delete a topic", "", "/topic/preview", "/topic/delete?", 409, "", 5},
	} {
		t.Run(tc.name, func(t *testing.T) {
			n := newNode(t, setup{})
			n.want("POST /topic/create"+onC, "", 200)
			n.want("POST /channel/create"+onC, "", 200)
			if tc.first != "" {
				n.want("POST "+tc.first+onC, "", 200)
			}
			n.want("POST /mpub?topic=t", "a\nb", 200)
			shown, bound := preview(t, n, tc.preview)
			n.want("POST /mpub?topic=t", "c\nd\ne", 200)
			n.want("POST "+tc.action+onC[1:]+bound, "", tc.status, tc.reply)
			if left, _ := preview(t, n, "/topic/preview"); shown != 2 || left != tc.left {
				t.Errorf("%d messages were shown and %d are left, want 2 and %d", shown, left, tc.left)
			}
		})
	}
}

func TestABoundIsForOneLog(t *testing.T) {
	n := newNode(t, setup{})
	n.want("POST /pub?topic=t", "old", 200)
	_, bound := preview(t, n, "/topic/preview")
	n.want("POST /topic/delete?topic=t"+bound, "", 200)
	n.want("POST /pub?topic=t", "new", 200)
	n.want("POST /topic/empty?topic=t"+bound, "", 409, "CHANGED")
	n.want("POST /topic/delete?topic=t"+bound, "", 409, "CHANGED")
	n.want("POST /topic/empty?topic=t&bound=", "", 400, "INVALID_ARG_BOUND")
}
