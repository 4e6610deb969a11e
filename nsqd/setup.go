package nsqd

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/millrace/millrace/nsqd/internal/node/stats"
	"github.com/millrace/millrace/pkg/policy"
)

// setup returns what /stats says of the options.
func (o *Options) setup() stats.Setup {
	needsCertificate := o.TLSRequired == TLSRequiredOnAll && clientAuthPolicies[o.TLSClientAuthPolicy] == tls.RequireAndVerifyClientCert
	return stats.Setup{
		ConfigPolicies: digest(o.Policies),
		HTTPSkipsAuth:  len(o.AuthHTTPAddresses) > 0 && o.TokenFile == "" && !needsCertificate,
	}
}

// digest returns a text that is the same for the same policies in any order.
func digest(policies []policy.Policy) string {
	if len(policies) == 0 {
		return "none"
	}
	text, _ := json.Marshal(slices.SortedStableFunc(slices.Values(policies), func(a, b policy.Policy) int { // they have been validated
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Channel, b.Channel))
	}))
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}
