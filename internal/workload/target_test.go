package workload

import "testing"

func TestEveryPartOfAUnitHasTheUnitsSiblings(t *testing.T) {
	unit := &Target{Key: "user-7/app.service", Name: "app.service", Labels: map[string]string{LabelUser: "deploy"}}
	service := unit.Part("mail")
	service.Within = unit
	for want, target := range map[string]*Target{
		"app.service (of deploy)":        unit,
		"app.service (2 of deploy)":      unit.Numbered(2),
		"app.service (mail/2 of deploy)": service.Numbered(2),
	} {
		sibling := target.Sibling("standby.service")
		if target.String() != want || sibling.Key != "user-7/standby.service" || target.SiblingOfKey(sibling.Key).Name != "standby.service" {
			t.Errorf("%s, want %s, has the sibling %+v", target, want, sibling)
		}
	}
}
