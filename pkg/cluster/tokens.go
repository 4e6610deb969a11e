package cluster

import (
	"slices"
	"strconv"

	"github.com/millrace/millrace/pkg/cluster/internal/view"
)

// noTokens stands for the digest of a daemon that has no token file.
const noTokens = "none"

// SetTokens announces a digest of the daemon's tokens, which is empty if it has
// none. A digest could be used to test guesses, so it travels only in encrypted
// gossip, and others are told no more than [Peer.Tokens].
func (m *Member) SetTokens(digest string) {
	if digest == "" {
		digest = noTokens
	} else if m.ring == nil {
		return
	}
	m.editProfile(view.SelfSlot, func(p *view.Profile) { p.Tokens = digest })
}

// labelTokensLocked numbers the different sets of tokens that live members have.
func (m *Member) labelTokensLocked(members []Peer) {
	var digests []string
	for i, p := range members {
		if p.State != Alive {
			continue
		}
		switch digest := m.view.Profile(p.Name).Tokens; digest {
		case "", noTokens:
			members[i].Tokens = digest
		default:
			if !slices.Contains(digests, digest) {
				digests = append(digests, digest)
			}
			members[i].Tokens = "set " + strconv.Itoa(slices.Index(digests, digest)+1)
		}
	}
}
