package httpapi

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// maxTokenFileSize leaves room for about ten thousand tokens.
const maxTokenFileSize = 1 << 20

// A scope is a set of things that a token may do.
type scope uint8

const (
	scopePublish scope = 1 << iota
	scopeConsume
	scopeAdmin
)

var scopes = map[string]scope{"publish": scopePublish, "consume": scopeConsume, "admin": scopeAdmin}

// String names a single scope.
func (s scope) String() string {
	for name, one := range scopes {
		if s == one {
			return name
		}
	}
	return ""
}

type token struct {
	name   string
	scopes scope
}

// A tokenSet is keyed by hash, so that the time of a look-up says nothing
// about the tokens.
type tokenSet map[[sha256.Size]byte]token

func (s *tokenSet) find(credential string) (token, bool) {
	if s == nil {
		return token{}, false
	}
	t, ok := (*s)[sha256.Sum256([]byte(credential))]
	return t, ok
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
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		if len(fields) != 3 {
			return nil, fmt.Errorf("line %d: want NAME SCOPES TOKEN, with no space inside any of them", i+1)
		}
		t := token{name: fields[0]}
		for name := range strings.SplitSeq(fields[1], ",") {
			if scopes[name] == 0 {
				return nil, fmt.Errorf("line %d: want the second field to list publish, consume or admin, separated by commas", i+1)
			}
			t.scopes |= scopes[name]
		}
		hash := sha256.Sum256([]byte(fields[2]))
		if _, repeated := tokens[hash]; repeated {
			return nil, fmt.Errorf("line %d: an earlier line has the same token", i+1)
		}
		tokens[hash] = t
	}
	return tokens, nil
}
