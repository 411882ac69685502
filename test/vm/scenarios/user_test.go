//go:build guest

package scenarios

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/user"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/memkiller/memkiller/test/vm/rig"
)

// users keeps two scenarios from changing the list of users at once.
var users sync.Mutex

// startUserUnit makes a lingering user who runs one unit, and returns the user's id.
func startUserUnit(s *rig.Scenario, unit string, lines ...string) (uid string) {
	s.WriteFile("home/.config/systemd/user/"+unit, "[Service]\n"+strings.Join(lines, "\n")+"\n")
	s.Must(os.Mkdir(s.Dir+"/home/.config/systemd/user/default.target.wants", 0o755))
	s.Must(os.Symlink("../"+unit, s.Dir+"/home/.config/systemd/user/default.target.wants/"+unit))
	return startUser(s).Uid
}

// startUser makes a lingering user, whose home is below the scenario's folder.
func startUser(s *rig.Scenario) *user.User {
	users.Lock()
	defer users.Unlock()
	name := fmt.Sprintf("deploy%x", crc32.ChecksumIEEE([]byte(s.Name)))
	s.Run("useradd", "--home-dir", s.Dir+"/home", name)
	account, err := user.Lookup(name)
	s.Must(err)
	s.Cleanup(func() {
		users.Lock()
		defer users.Unlock()
		s.Run("loginctl", "disable-linger", name)
		s.Run("systemctl", "stop", "user@"+account.Uid+".service")
		s.Run("userdel", "--force", name)
	})
	s.Must(os.MkdirAll(s.Dir+"/home", 0o755))
	s.Run("chown", "-R", name, s.Dir+"/home")
	s.Run("loginctl", "enable-linger", name)
	return account
}

// capistrano-sidekiq's lingering user unit, whose manager starts after the agent. Its files lead to one of root's,
// and a system unit of the same name logs a job in the worker's name.
func TestCapistranoUserUnit(t *testing.T) {
	s := rig.New(t)
	agent := s.StartAgent("hard_limit: 80MiB", "shutdown_wait: 10m")
	app := s.NewApp(rig.Options{})
	secret := s.WriteFile("roots.env", "SIDEKIQ_MEMORY_KILLER_MAX_RSS=roots-secret\n")
	s.Must(os.Chmod(secret, 0o600))
	s.Must(os.Symlink(secret, app.Dir+"/.env"))
	s.Must(syscall.Mkfifo(app.Dir+"/.env.production", 0o666))
	const short = "shop_sidekiq_production"
	unit := s.UnitName(short)
	uid := startUserUnit(s, unit, "Type=simple", "Restart=on-failure", "WorkingDirectory="+app.Dir, "ExecStart="+app.Command,
		"Environment="+strings.Join(app.Environment, " "), "EnvironmentFile=-"+secret)

	old := app.WaitReady()
	agent.Wait("discovered", "unit="+unit)
	agent.Wait("warning", "message~.env", "message~permission denied")
	namesake := s.NewUnit(short, "ExecStart="+s.WriteFile("namesake", fmt.Sprintf(
		"#!/bin/sh\necho \"$(date -u +%%FT%%T.000Z) pid=%d tid=x class=ForeignJob jid=foreign INFO: start\"\nexec sleep infinity\n", old)))
	namesake.Systemctl("start")
	namesake.WaitLine("message~ForeignJob")
	bystander := namesake.MainPID()

	leakAndDrain(t, agent, app)
	if group := cgroupOfProcess(s, app.WaitReady(old)); !strings.Contains(group, "user@"+uid+".service") {
		t.Errorf("the replacement is in %s", group)
	}
	expectUndisturbed(t, bystander)
	expectUnrevealed(t, agent, unit, "roots-secret", "ForeignJob")
}
