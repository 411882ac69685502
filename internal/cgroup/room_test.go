package cgroup

import "testing"

func TestUsableRoom(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		room Room
		want uint64
	}{
		{Room{Free: 300 * mib, Total: 1000 * mib, Group: "/a.service"}, 200 * mib},
		{Room{Free: 100 * mib, Total: 1000 * mib, Group: "/a.service"}, 0},
		{Room{Free: 100 * mib, Total: 1000 * mib}, 50 * mib},
		{Room{Free: 10 * mib, Total: 1000 * mib}, 0},
		{Room{Free: 1024 * mib, Total: 256 * 1024 * mib}, 512 * mib},
	} {
		if got := c.room.Usable(); got != c.want || c.room.Tight() != (c.want == 0) {
			t.Errorf("%+v: got %d, tight %t; want %d", c.room, got, c.room.Tight(), c.want)
		}
	}
}

func TestACgroupThatIsGoneHasNoSize(t *testing.T) {
	if memory, err := ReadMemory("/no-such.slice/gone.service"); err == nil {
		t.Errorf("got %+v", memory)
	}
}

func TestSwapDoesNotCountAgainstMemoryMax(t *testing.T) {
	if room := (Memory{Owned: 950, Swap: 600, Max: 1000}).room("/a.service"); room.Free != 650 {
		t.Errorf("got %+v", room)
	}
}
