package cluster

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/memberlist"
)

// A call is one exchange on a connection of its own:
//
//	caller: greeting
//	callee: greeting
//	caller: frame of the request
//	callee: frame of the reply, or an empty frame if no key opens the request
//
// A greeting is callMagic, a byte that says whether the sender has a key, 8
// bytes of the SHA-256 of the cluster's name, and a nonce of 16. A frame is a
// big-endian uint32 size and that many bytes. With a key, each frame is sealed
// with AES-GCM under a key derived from it, both greetings and the direction,
// so that none can be replayed or reflected.
//
// callMagic is a line so that an HTTP server answers it at once. Its first
// byte is none of memberlist's message types.
const (
	callMagic    = "MILLRACE/1\n"
	greetingSize = len(callMagic) + 1 + 8 + nonceSize
	nonceSize    = 16
	sealOverhead = 28
)

var (
	errHTTPPort  = errors.New("it answers in HTTP: give a gossip port (5150 or 5160 by default), not an HTTP port")
	errNotGossip = errors.New("it does not speak Millrace's gossip: give a gossip port (5150 or 5160 by default), not a TCP or HTTP port")
	errOtherName = errors.New("it has another --cluster-name")
	errKeyOnOne  = errors.New("only one side has a --gossip-key-file")
	errOtherKey  = errors.New("its gossip key is not this member's")
)

// credentials are what a member must share with another to talk to it.
type credentials struct {
	cluster string
	ring    *memberlist.Keyring // nil without a key
}

func (c credentials) greeting() []byte {
	keyed := byte(0)
	if c.ring != nil {
		keyed = 1
	}
	name := sha256.Sum256([]byte(c.cluster))
	g := slices.Concat([]byte(callMagic), []byte{keyed}, name[:8], make([]byte, nonceSize))
	_, _ = rand.Read(g[greetingSize-nonceSize:])
	return g
}

// checkGreeting says why the sender of theirs is not of this cluster.
func checkGreeting(ours, theirs []byte) error {
	const keyed, nonce = len(callMagic), greetingSize - nonceSize
	switch {
	case bytes.HasPrefix(theirs, []byte("HTTP/")):
		return errHTTPPort
	case len(theirs) < greetingSize || !bytes.HasPrefix(theirs, []byte(callMagic)):
		return errNotGossip
	case !bytes.Equal(ours[keyed+1:nonce], theirs[keyed+1:nonce]):
		return errOtherName
	case ours[keyed] != theirs[keyed]:
		return errKeyOnOne
	}
	return nil
}

// A session is a connection on which greetings have been exchanged.
type session struct {
	conn io.ReadWriter
	ring *memberlist.Keyring
	salt []byte
}

// call sends a request and returns the reply.
func (c credentials) call(conn io.ReadWriter, request []byte, maxReply int) ([]byte, error) {
	ours, theirs := c.greeting(), make([]byte, greetingSize)
	if _, err := conn.Write(ours); err != nil {
		return nil, err
	}
	n, err := io.ReadFull(conn, theirs)
	if n == 0 {
		return nil, fmt.Errorf("no greeting (is it a gossip port?): %w", err)
	}
	if err := checkGreeting(ours, theirs[:n]); err != nil {
		return nil, err
	}
	s := session{conn, c.ring, slices.Concat(ours, theirs)}
	if err := s.write("request", request); err != nil {
		return nil, err
	}
	return s.read("reply", maxReply)
}

// accept greets a caller.
func (c credentials) accept(conn io.ReadWriter) (session, error) {
	ours, theirs := c.greeting(), make([]byte, greetingSize)
	if _, err := io.ReadFull(conn, theirs); err != nil {
		return session{}, err
	}
	if _, err := conn.Write(ours); err != nil {
		return session{}, err
	}
	return session{conn, c.ring, slices.Concat(theirs, ours)}, checkGreeting(ours, theirs)
}

func (s session) cipher(key []byte, direction string) (cipher.AEAD, error) {
	derived, err := hkdf.Key(sha256.New, key, s.salt, direction, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (s session) write(direction string, data []byte) error {
	frame := make([]byte, 4, 4+len(data)+sealOverhead)
	if s.ring == nil {
		frame = append(frame, data...)
	} else {
		aead, err := s.cipher(s.ring.GetPrimaryKey(), direction)
		if err != nil {
			return err
		}
		frame = aead.Seal(frame, nil, data, nil)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := s.conn.Write(frame)
	return err
}

// refuse tells the caller that no key opened its request.
func (s session) refuse() { _, _ = s.conn.Write(make([]byte, 4)) }

// read returns the next frame. Memory follows the bytes that arrive, not the
// size that was claimed.
func (s session) read(direction string, limit int) ([]byte, error) {
	var size uint32
	if err := binary.Read(s.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size == 0 {
		return nil, errOtherKey
	}
	if int64(size) > int64(limit)+sealOverhead {
		return nil, fmt.Errorf("a %s of %d bytes is over the limit of %d", direction, size, limit)
	}
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, s.conn, int64(size)); err != nil {
		return nil, err
	}
	if s.ring == nil {
		return frame.Bytes(), nil
	}
	for _, key := range s.ring.GetKeys() {
		aead, err := s.cipher(key, direction)
		if err != nil {
			return nil, err
		}
		if data, err := aead.Open(nil, nil, frame.Bytes(), nil); err == nil {
			return data, nil
		}
	}
	return nil, errOtherKey
}
