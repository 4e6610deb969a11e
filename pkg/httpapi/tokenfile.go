package httpapi

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/pkg/policy"
	"github.com/millrace/millrace/pkg/protocol"
)

const (
	// maxTokenFileSize leaves room for about ten thousand tokens.
	maxTokenFileSize = 1 << 20
	// maxTokenGlobs bounds the work of admitting one request.
	maxTokenGlobs = 256
)

// topicsPrefix begins the field that limits a token. Without it, a secret with
// a space in it would pass for a shorter secret and a topic.
const topicsPrefix = "topics="

// A tokenSet is keyed by hash, so that the time of a look-up says nothing
// about the tokens.
type tokenSet map[[sha256.Size]byte]*Token

func (s tokenSet) find(credential string) *Token {
	if credential == "" {
		return nil
	}
	return s[sha256.Sum256([]byte(credential))]
}

// A tokenStore holds the tokens in force. It is safe for concurrent use.
type tokenStore struct {
	loading sync.Mutex
	current atomic.Pointer[tokenSet] // nil before the first load
}

func (f *tokenStore) tokens() tokenSet {
	if loaded := f.current.Load(); loaded != nil {
		return *loaded
	}
	return nil
}

// load puts a file's tokens in force, and revokes those that it drops or changes.
func (f *tokenStore) load(path string) error {
	f.loading.Lock()
	defer f.loading.Unlock()
	next, err := readTokens(path)
	if err != nil {
		return err
	}
	old := f.tokens()
	for hash, t := range next {
		if kept := old[hash]; kept != nil && kept.rights() == t.rights() {
			next[hash] = kept
		} else {
			t.valid, t.revoke = context.WithCancel(context.Background())
		}
	}
	f.current.Store(&next)
	for hash, t := range old {
		if next[hash] != t {
			t.revoke()
		}
	}
	return nil
}

func readTokens(path string) (tokenSet, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("token file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxTokenFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("token file: %w", err)
	}
	if len(text) > maxTokenFileSize {
		return nil, fmt.Errorf("token file %s is over the limit of %d bytes", path, maxTokenFileSize)
	}
	tokens, err := parseTokens(string(text))
	if err != nil {
		return nil, fmt.Errorf("token file %s: %w", path, err)
	}
	return tokens, nil
}

// parseTokens never quotes the text in an error: any field may be a token in
// the wrong place.
func parseTokens(text string) (tokenSet, error) {
	if strings.Contains(text, "\x00") {
		return nil, errors.New("it is UTF-16 or binary; save it as UTF-8")
	}
	tokens := make(tokenSet)
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		t, err := parseToken(fields)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		hash := sha256.Sum256([]byte(fields[2]))
		if _, repeated := tokens[hash]; repeated {
			return nil, fmt.Errorf("line %d: an earlier line has the same token", i+1)
		}
		tokens[hash] = t
	}
	return tokens, nil
}

func parseToken(fields []string) (*Token, error) {
	limited := len(fields) == 4 && strings.HasPrefix(fields[3], topicsPrefix)
	if len(fields) != 3 && !limited || strings.HasPrefix(fields[2], topicsPrefix) {
		return nil, errors.New("want NAME SCOPES TOKEN, and then perhaps topics=GLOB,GLOB, with no space inside any of them")
	}
	t := &Token{name: fields[0]}
	for name := range strings.SplitSeq(fields[1], ",") {
		if scopes[name] == 0 {
			return nil, errors.New("want the second field to list publish, consume or admin, separated by commas")
		}
		t.scopes |= scopes[name]
	}
	if !limited {
		return t, nil
	}
	t.topics = slices.Sorted(strings.SplitSeq(strings.TrimPrefix(fields[3], topicsPrefix), ","))
	if len(t.topics) > maxTokenGlobs || slices.ContainsFunc(t.topics, func(glob string) bool { return !policy.ValidPattern(glob) }) {
		return nil, fmt.Errorf("want topics= to list 1 to %d names (%s), separated by commas; * matches any run of characters", maxTokenGlobs, protocol.NameRule)
	}
	return t, nil
}
