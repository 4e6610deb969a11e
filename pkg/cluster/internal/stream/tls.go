package stream

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
)

// A keySet is the gossip keys in the form that TLS needs. Each gossip key is
// the seed of an Ed25519 key pair, so whoever has it can sign with that pair
// and knows the public key to expect. No authority or expiry is involved.
type keySet struct {
	secrets     [][]byte
	public      []ed25519.PublicKey // of each secret
	certificate tls.Certificate     // of the first
}

func newKeySet(secrets [][]byte, clusterName string) (*keySet, error) {
	k := &keySet{secrets: secrets}
	for i, secret := range secrets {
		seed, err := hkdf.Key(sha256.New, secret, []byte(clusterName), "millrace stream identity", ed25519.SeedSize)
		if err != nil {
			return nil, err
		}
		private := ed25519.NewKeyFromSeed(seed)
		k.public = append(k.public, private.Public().(ed25519.PublicKey))
		if i > 0 {
			continue
		}
		template := &x509.Certificate{}
		der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
		if err != nil {
			return nil, err
		}
		k.certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	}
	return k, nil
}

func (k *keySet) accepts(key ed25519.PublicKey) bool {
	return slices.ContainsFunc(k.public, func(p ed25519.PublicKey) bool { return p.Equal(key) })
}

// startTLS encrypts the stream, if there are keys. side is [tls.Client] or [tls.Server].
func (c *Conn) startTLS(keys *keySet, side func(net.Conn, *tls.Config) *tls.Conn) error {
	if keys == nil {
		return nil
	}
	secure := side(c.Conn, &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{keys.certificate},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no chain; VerifyConnection checks the key itself
		VerifyConnection: func(s tls.ConnectionState) error {
			c.peerKey, _ = s.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
			if !keys.accepts(c.peerKey) {
				return ErrOtherKey
			}
			return nil
		},
	})
	c.Conn = secure
	return secure.Handshake()
}

// explainAlert turns a TLS alert from the far end into [ErrOtherKey]: members
// agree on everything else that a handshake could fail on.
func explainAlert(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return ErrOtherKey
	}
	return err
}
