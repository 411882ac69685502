package policy

import (
	"fmt"
	"math"
	"math/big"
	"math/bits"
	"strconv"
	"strings"
	"unicode"

	"github.com/memkiller/memkiller/internal/workload"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
	tib = 1 << 40

	// wholeShare is 100%. Shares are integers so that 50% is exactly half.
	wholeShare = 1_000_000

	// longestNumber keeps arithmetic cheap; no size or duration needs more digits.
	longestNumber = 64

	sizeExample = "write a size such as 800MiB, 1.5GiB or 80%, or 0 for off"
)

// size is a limit as written: bytes, or a share of the unit's memory. The zero value is off.
type size struct {
	bytes, share uint64
}

// of gives the limit in bytes, for a unit that may use total bytes.
func (s size) of(total uint64) uint64 {
	if s.share == 0 {
		return s.bytes
	}
	high, low := bits.Mul64(total, s.share)
	bytes, _ := bits.Div64(high, low, wholeShare)
	return bytes
}

// exceeds reports whether both limits are on and s is the greater on every host.
func (s size) exceeds(other size) bool {
	return other.bytes > 0 && s.bytes > other.bytes || other.share > 0 && s.share > other.share
}

func (s size) String() string {
	switch {
	case s.share > 0:
		return strconv.FormatFloat(float64(s.share)/(wholeShare/100), 'f', -1, 64) + "%"
	case s.bytes > 0:
		return FormatSize(s.bytes)
	}
	return off
}

// FormatSize gives bytes in the largest binary unit, to one decimal: "800 MiB", "1.9 GiB".
func FormatSize(bytes uint64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	value := float64(bytes)
	for value >= 1023.95 { // what would be printed as 1024.0
		value /= 1024
		units = units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + units[0]
}

func parseSize(text string) (size, *Problem) {
	if isOff(text) {
		return size{}, nil
	}
	number, unit, problem := cutNumber(text, "size", sizeExample)
	switch {
	case problem != nil:
		return size{}, problem
	case unit == "" && number.Sign() == 0:
		return size{}, nil
	case unit == "":
		return size{}, refuse(suggestSizeUnit(number, text), "%s has no unit", quote(text))
	case unit == "%":
		share, ok := scale(number, wholeShare/100)
		if !ok || share > wholeShare {
			return size{}, refuse("write a share above 0% and up to 100%", "%s is out of range", quote(text))
		}
		return size{share: uint64(share)}, nil
	}
	factor := sizeFactor(unit)
	if factor == 0 {
		return size{}, refuse("use KiB, MiB, GiB, K, M, G, kB, MB, GB or %", "%s has an unknown unit", quote(text))
	}
	bytes, ok := scale(number, factor)
	if !ok {
		return size{}, refuse(sizeExample, "%s is out of range", quote(text))
	}
	return size{bytes: uint64(bytes)}, nil
}

// sizeFactor gives the bytes in a unit, or 0. It is not go-humanize's table,
// where a bare K, M or G is a power of 1000 and so not what systemd means.
func sizeFactor(unit string) int64 {
	switch strings.ToLower(unit) {
	case "b":
		return 1
	case "k", "ki", "kib":
		return kib
	case "m", "mi", "mib":
		return mib
	case "g", "gi", "gib":
		return gib
	case "t", "ti", "tib":
		return tib
	case "kb":
		return 1e3
	case "mb":
		return 1e6
	case "gb":
		return 1e9
	case "tb":
		return 1e12
	}
	return 0
}

// suggestSizeUnit picks the unit that makes a number a likely size for a worker.
func suggestSizeUnit(number *big.Rat, text string) string {
	for _, unit := range []string{"GiB", "MiB", "KiB", "B"} {
		if bytes, ok := scale(number, sizeFactor(unit)); ok && bytes < 64*gib {
			return fmt.Sprintf("add the unit that you mean, such as %s%s", text, unit)
		}
	}
	return sizeExample
}

// cutNumber splits a leading decimal number from the rest of text.
func cutNumber(text, what, example string) (number *big.Rat, rest string, problem *Problem) {
	rest = strings.TrimLeft(text, "0123456789.")
	digits := text[:len(text)-len(rest)]
	switch {
	case strings.HasPrefix(text, "-"):
		return nil, "", refuse(example, "%s is negative", quote(text))
	case len(digits) > longestNumber:
		return nil, "", refuse(example, "%s is out of range", quote(text))
	case digits != "" && strings.HasPrefix(rest, ","):
		return nil, "", refuse("use a point for a fraction, and nothing between thousands", "%s has a comma", quote(text))
	}
	number, ok := new(big.Rat).SetString(digits)
	if !ok {
		return nil, "", refuse(example, "%s is not a %s", quote(text), what)
	}
	return number, strings.TrimLeftFunc(rest, unicode.IsSpace), nil
}

// scale multiplies exactly and rounds down. It fails on overflow, and where
// rounding would turn a value into the 0 that means off.
func scale(number *big.Rat, factor int64) (int64, bool) {
	product := new(big.Int).Mul(number.Num(), big.NewInt(factor))
	product.Quo(product, number.Denom())
	if product.Cmp(big.NewInt(math.MaxInt64)) > 0 || product.Sign() != number.Sign() {
		return 0, false
	}
	return product.Int64(), true
}

func parseOOMGuard(text string) (OOMGuard, *Problem) {
	if on, notBool := parseBool(text); notBool == nil || strings.EqualFold(text, auto) {
		return OOMGuard{On: on || notBool != nil}, nil
	}
	limit, problem := parseSize(text)
	if problem != nil || limit.bytes != 0 || limit.share == wholeShare {
		return OOMGuard{}, refuse("write auto, off, or a share of the ceiling below 100%, such as 85%", "%s is not one of its values", quote(text))
	}
	return OOMGuard{On: limit.share != 0, Share: limit.share}, nil
}

func parseRequeue(text string) (workload.Requeue, *Problem) {
	switch on, notBool := parseBool(text); {
	case strings.EqualFold(text, auto):
		return workload.RequeueAuto, nil
	case notBool != nil:
		return "", refuse("write auto, true or false", "%s is not one of its values", quote(text))
	case on:
		return workload.RequeueAlways, nil
	}
	return workload.RequeueNever, nil
}

func parseHeadroom(text string) (uint64, *Problem) {
	headroom, problem := parseSize(text)
	if problem == nil && headroom.share != 0 {
		return 0, refuse("write a size such as 256MiB", "%s is a share", quote(text))
	}
	return headroom.bytes, problem
}
