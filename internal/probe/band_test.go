package probe

import (
	"math"
	"testing"
)

func TestBandEdgesInPagesAgreeWithBytes(t *testing.T) {
	for _, edge := range []uint64{1, pageSize - 1, pageSize, pageSize + 1, 3 * pageSize} {
		low, high := Band{Low: edge, High: edge}.pages()
		for pages := range uint32(5) {
			size := uint64(pages) * pageSize
			if (pages < low) != (size < edge) || (pages > high) != (size > edge) {
				t.Errorf("an edge of %d bytes became pages %d to %d, which is wrong for %d pages", edge, low, high, pages)
			}
		}
	}
}

func TestBandEdgesDoNotWrap(t *testing.T) {
	if low, high := (Band{}).pages(); low != 0 || high != math.MaxUint32 {
		t.Errorf("the zero band is pages %d to %d, want all", low, high)
	}
	if low, high := (Band{Low: math.MaxUint64, High: 1 << 60}).pages(); low != math.MaxUint32 || high != math.MaxUint32 {
		t.Errorf("huge edges are pages %d and %d, want the largest", low, high)
	}
}
