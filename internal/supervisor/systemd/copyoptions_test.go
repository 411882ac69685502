package systemd

import (
	"io"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/google/go-cmp/cmp"
)

func TestACopyKeepsTheSettingsAndTakesNothingAway(t *testing.T) {
	options, err := unit.DeserializeOptions(strings.NewReader(`[Unit]
After=redis.service
Requires=redis.service
PartOf=shop.target
OnFailure=page.service
Conflicts=other.service
[Service]
User=app
Environment=TAG=%N-%i-%j 100%%n
ExecStartPre=/bin/rm -f /run/shop/%i.pid
ExecStart=/usr/bin/sidekiq \
  -q %i
ExecStop=/usr/bin/sidekiqctl stop /run/shop/%i.pid
PIDFile=/run/shop/%i.pid
RuntimeDirectory=shop
StandardOutput=truncate:/var/log/%p.log
Restart=always
ProtectSystem=strict
MemoryMax=2G
[Install]
WantedBy=multi-user.target
`))
	if err != nil {
		t.Fatal(err)
	}
	got, _ := io.ReadAll(unit.Serialize(copyOptions(options, "shop-jobs@mail.service", "memkiller-standby1-shop-jobs@mail.service", &Properties{Slice: "shop.slice"}, 1000)))
	want := `[Unit]
Description=memkiller's standby for shop-jobs@mail.service
CollectMode=inactive-or-failed
After=redis.service

[Service]
User=app
Environment=TAG=shop-jobs@mail-%i-jobs 100%%n
ExecStart=/usr/bin/sidekiq \
  -q %i
RuntimeDirectory=memkiller-standby1-shop-jobs@mail
StandardOutput=append:/var/log/shop-jobs.log
ProtectSystem=strict
MemoryMax=2G
Slice=shop.slice
MemoryMax=1000
`
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Error(diff)
	}
}
