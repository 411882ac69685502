package cgroup

import "testing"

func TestSpareRoom(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		room Room
		want uint64
	}{
		{Room{Free: 300 * mib, Total: 1000 * mib, Group: "/a.service"}, 200 * mib},
		{Room{Free: 100 * mib, Total: 1000 * mib, Group: "/a.service"}, 0},
		{Room{Free: -5 * mib, Total: 1000 * mib, Group: "/a.service"}, 0},
		{Room{Free: 100 * mib, Total: 1000 * mib}, 50 * mib},
		{Room{Free: 10 * mib, Total: 1000 * mib}, 0},
		{Room{Free: 1024 * mib, Total: 256 * 1024 * mib}, 512 * mib},
	} {
		if got := c.room.Spare(); got != c.want {
			t.Errorf("%+v: got %d, want %d", c.room, got, c.want)
		}
	}
}

func TestACgroupThatIsGoneHasNoSize(t *testing.T) {
	if memory, err := ReadMemory("/no-such.slice/gone.service"); err == nil {
		t.Errorf("got %+v", memory)
	}
	if used, err := Used("/no-such.slice/gone.service"); err == nil {
		t.Errorf("got %d", used)
	}
}

func TestOnlyWhatCannotBeReclaimedIsUsed(t *testing.T) {
	// Of the 5,000 of anon, 1,000 have been freed lazily. The 2,000 of shmem are on the lists of anonymous pages.
	const stat = "anon 5000\nfile 90000\nkernel 777\nkernel_stack 10\npagetables 20\nsock 30\nshmem 2000\n" +
		"inactive_anon 2500\nactive_anon 3500\ninactive_file 60000\nactive_file 29000\nunevictable 0\nslab_reclaimable 700\nslab_unreclaimable 40\n"
	if got := usedIn(stat); got != 6100 {
		t.Errorf("got %d", got)
	}
}
