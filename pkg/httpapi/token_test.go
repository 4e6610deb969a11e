package httpapi

import (
	"path/filepath"
	"testing"
)

func TestATokenCoversAGlobOnlyIfItCoversEveryMatch(t *testing.T) {
	token := &Token{topics: []string{"orders", "shop.*", "*.eu"}}
	for topic, want := range map[string]bool{
		"orders": true, "shop.a": true, "shop.*": true, "shop.*.dead": true, "a*.eu": true,
		"": false, "*": false, "orders*": false, "orders.dead": false, "shop*": false, "*shop.a": false, "*.eu*": false,
	} {
		if got := token.Covers(topic); got != want {
			t.Errorf("Covers(%q) = %v", topic, got)
		}
	}
}

func TestTokenDigestFollowsRightsNotLayout(t *testing.T) {
	digest := func(text string) string {
		return newGuard(t, GuardOptions{TokenFile: writeFile(t, filepath.Join(t.TempDir(), "tokens"), text)}).TokenDigest()
	}
	want := digest("a publish,consume x topics=m,n\nb admin y")
	if got := digest("\ufeff# ours\rb\tadmin y\r\na consume,publish x  topics=n,m\r\n"); got != want {
		t.Errorf("the same tokens have the digests %s and %s", got, want)
	}
	for _, other := range []string{"a publish,consume x topics=m\nb admin y", "a publish,consume x topics=m,n\nb admin z"} {
		if digest(other) == want {
			t.Errorf("%q has the same digest", other)
		}
	}
}
