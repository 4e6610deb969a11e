package httpapi

import (
	"crypto/sha256"
	"fmt"
)

// TokenDigest returns a text that is the same for guards whose tokens allow the
// same, or "" without a token file. Guesses can be tested against it, so keep it
// as secret as the tokens.
func (g *Guard) TokenDigest() string {
	tokens := g.tokens.tokens()
	if tokens == nil {
		return ""
	}
	rights := make(map[[sha256.Size]byte]string, len(tokens))
	for hash, t := range tokens {
		rights[hash] = t.rights()
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", rights))) // fmt sorts a map's keys
}
