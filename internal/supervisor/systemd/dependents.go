package systemd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/workload"
)

// maxDependents bounds the units that one search reads.
const maxDependents = 256

var dependentRelations = []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"}

// dependentsIn lists the units with Requires=, Requisite=, BindsTo= or PartOf= on a unit.
// Scopes are left out, since nothing can start one again.
func dependentsIn(properties map[string]any) []string {
	var names []string
	for _, relation := range dependentRelations {
		names = append(names, as[[]string](properties[relation])...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".scope") })
}

// Dependents lists the running units that a restart of this one would reach, directly or through each other.
func (u Unit) Dependents(ctx context.Context) (found []workload.Dependent, err error) {
	err = u.do(ctx, "read the dependents of", func(ctx context.Context, conn session) error {
		for names, i := []string{u.Name}, 0; i < len(names); i++ {
			if i > maxDependents {
				return fmt.Errorf("it has more than %d", maxDependents)
			}
			properties, err := conn.GetUnitPropertiesContext(ctx, names[i])
			if err != nil {
				return err
			}
			if i > 0 {
				state := as[string](properties["ActiveState"])
				if state == "inactive" || state == "failed" || state == "deactivating" {
					continue
				}
				found = append(found, workload.Dependent{
					Name:  names[i],
					Up:    state != "activating",
					Empty: strings.HasSuffix(names[i], ".target"),
				})
			}
			for _, name := range dependentsIn(properties) {
				if !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
		return nil
	})
	slices.SortFunc(found, func(a, b workload.Dependent) int { return strings.Compare(a.Name, b.Name) })
	return found, err
}

// StartAgain starts a dependent that systemd has stopped, or is still stopping. It does nothing to one that runs.
func (u Unit) StartAgain(ctx context.Context) error {
	return u.do(ctx, "start", func(ctx context.Context, conn session) error {
		_, err := conn.StartUnitContext(ctx, u.Name, "replace", nil)
		return err
	})
}
