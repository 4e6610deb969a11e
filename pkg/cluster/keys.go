package cluster

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/memberlist"
)

const (
	// maxKeys bounds the keys in a key file: each is tried on every packet.
	maxKeys = 16
	// maxKeyFileBytes bounds the size of a key file.
	maxKeyFileBytes = 64 << 10
)

func readKeys(path string) ([][]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--gossip-key-file: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxKeyFileBytes+1))
	if err != nil {
		return nil, fmt.Errorf("--gossip-key-file: %w", err)
	}
	keys, err := parseKeys(string(text))
	if err != nil {
		return nil, fmt.Errorf("--gossip-key-file %s: %w", path, err)
	}
	return keys, nil
}

// parseKeys reads one base64 key a line. Its errors never quote a key.
func parseKeys(text string) ([][]byte, error) {
	if len(text) > maxKeyFileBytes {
		return nil, fmt.Errorf("it is larger than %d bytes", maxKeyFileBytes)
	}
	var keys [][]byte
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		key, err := base64.StdEncoding.DecodeString(line)
		if err != nil || memberlist.ValidateKey(key) != nil {
			return nil, fmt.Errorf("line %d is not 16, 24 or 32 bytes in base64; make a key with: openssl rand -base64 32", i+1)
		}
		keys = append(keys, key)
	}
	switch {
	case len(keys) == 0:
		return nil, errors.New("it holds no key")
	case len(keys) > maxKeys:
		return nil, fmt.Errorf("it holds more than %d keys", maxKeys)
	}
	return keys, nil
}

// installKeys makes ring hold exactly keys, and encrypt with the first.
func installKeys(ring *memberlist.Keyring, keys [][]byte) error {
	for _, key := range keys {
		if err := ring.AddKey(key); err != nil {
			return err
		}
	}
	if err := ring.UseKey(keys[0]); err != nil {
		return err
	}
	for _, old := range slices.Clone(ring.GetKeys()) {
		if slices.ContainsFunc(keys, func(key []byte) bool { return bytes.Equal(key, old) }) {
			continue
		}
		// RemoveKey shifts the ring's slice in place, under readers that hold
		// no lock, unless the key is the last. Making each of the others
		// primary in turn, which copies, moves it there.
		for _, other := range slices.Clone(ring.GetKeys()) {
			if !bytes.Equal(other, old) {
				_ = ring.UseKey(other) // it is in the ring
			}
		}
		if err := errors.Join(ring.UseKey(keys[0]), ring.RemoveKey(old)); err != nil {
			return err
		}
	}
	return nil
}
