package policy

import (
	"errors"
	"math/big"
	"regexp"
	"strings"
)

var (
	sizeSyntax = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,9})?) ?([a-z]*)$`)
	sizeUnits  = map[string]int64{
		"": 1, "b": 1,
		"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
		"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40,
	}
	errSize = errors.New("want a number of bytes, or a size such as 512MiB or 10GB")
)

// ParseSize reads a number of bytes, alone or with a decimal (KB to TB) or
// binary (KiB to TiB) unit in any letter case. A fraction needs a unit.
func ParseSize(s string) (int64, error) {
	m := sizeSyntax.FindStringSubmatch(strings.ToLower(s))
	if m == nil {
		return 0, errSize
	}
	unit, known := sizeUnits[m[2]]
	amount, ok := new(big.Rat).SetString(m[1])
	if !known || !ok || unit == 1 && !amount.IsInt() {
		return 0, errSize
	}
	amount.Mul(amount, big.NewRat(unit, 1))
	size := new(big.Int).Quo(amount.Num(), amount.Denom())
	if !size.IsInt64() {
		return 0, errSize
	}
	return size.Int64(), nil
}
