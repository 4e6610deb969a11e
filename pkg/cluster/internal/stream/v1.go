package stream

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"time"
)

// Version 1 of the protocol has no streams, only one call for each connection.
// It is spoken only with members that greet in it. They hand out their records
// and policies in no other way, so without it a cluster could not be upgraded
// one process at a time.
//
// The last 16 bytes of each greeting are a nonce. The request's frame holds the
// callee's name, a newline, the service, a newline and the payload. With a key,
// each frame is sealed with AES-GCM under a key derived from it, both greetings
// and the direction. An empty frame says that no key opened the request.
const (
	v1Magic     = "MILLRACE/1\n"
	v1NonceSize = 16
)

// A v1Call is a connection on which version 1 greetings have been exchanged.
type v1Call struct {
	conn      *Conn
	keys      *keySet
	greetings []byte // the caller's, then the callee's
}

func (e *Endpoint) v1Greeting() []byte {
	g := e.greeting(v1Magic)
	_, _ = rand.Read(g[greetingSize-v1NonceSize:]) // it never fails
	return g
}

func (e *Endpoint) callV1(ctx context.Context, to Target, service string, request []byte) ([]byte, error) {
	var body []byte
	c, err := e.connect(ctx, to.Address, func(c *Conn) error {
		ours := e.v1Greeting()
		theirs, err := c.greet(ours)
		if err != nil {
			return err
		}
		_ = c.SetDeadline(time.Time{}) // ctx bounds the rest
		call := v1Call{c, e.keys.Load(), slices.Concat(ours, theirs)}
		if err = call.write("request", slices.Concat([]byte(to.Name+"\n"+service+"\n"), request)); err == nil {
			body, err = call.read("reply", maxReplyBytes)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.Close()
	return parseReply(body)
}

func (e *Endpoint) serveV1(c *Conn, theirs []byte) error {
	ours := e.v1Greeting()
	if _, err := c.Write(ours); err != nil {
		return err
	}
	if err := checkGreeting(ours, theirs); err != nil {
		return err
	}
	_ = c.SetDeadline(time.Now().Add(callTimeout))
	call := v1Call{c, e.keys.Load(), slices.Concat(theirs, ours)}
	request, err := call.read("request", maxHeaderBytes+MaxRequestBytes)
	if errors.Is(err, ErrOtherKey) {
		_ = writeFrame(c) // the caller reports a broken call
	}
	if err != nil {
		return err
	}
	return call.write("reply", e.runHandler(e.dispatchV1, request))
}

func (e *Endpoint) dispatchV1(ctx context.Context, request []byte) ([]byte, error) {
	name, rest, _ := bytes.Cut(request, []byte("\n"))
	service, payload, _ := bytes.Cut(rest, []byte("\n"))
	e.mu.Lock()
	h := e.callHandlers[string(service)]
	e.mu.Unlock()
	switch {
	case len(name) > 0 && !e.config.AnswersTo(string(name)):
		return nil, ErrOtherMember
	case h == nil:
		return nil, ErrUnknownService
	}
	return h(ctx, payload)
}

func (v v1Call) cipher(secret []byte, direction string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, secret, v.greetings, direction, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func (v v1Call) write(direction string, data []byte) error {
	if v.keys != nil {
		aead, err := v.cipher(v.keys.secrets[0], direction)
		if err != nil {
			return err
		}
		data = aead.Seal(nil, nil, data, nil)
	}
	return writeFrame(v.conn, data)
}

func (v v1Call) read(direction string, limit int) ([]byte, error) {
	frame, err := readFrame(v.conn, limit)
	if err != nil || v.keys == nil {
		return frame, err
	}
	for _, secret := range v.keys.secrets {
		aead, err := v.cipher(secret, direction)
		if err != nil {
			return nil, err
		}
		if data, err := aead.Open(nil, nil, frame, nil); err == nil {
			return data, nil
		}
	}
	return nil, ErrOtherKey
}
