package supervise

import (
	"maps"
	"slices"
	"strings"

	"github.com/memkiller/memkiller/internal/workload"
)

// Limits on the labels that are kept of a container. What is past one is left out.
const (
	maxLabels    = 128
	maxLabelText = 512
)

// KeepLabels returns a bounded copy of a container's labels.
func KeepLabels(labels map[string]string) map[string]string {
	kept := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if len(name)+len(labels[name]) <= maxLabelText && len(kept) < maxLabels {
			kept[name] = labels[name]
		}
	}
	return kept
}

// SettingsIn picks those of the labels that begin with a prefix, in any case.
func SettingsIn(labels map[string]string, prefix, noun string) workload.OwnSettings {
	settings := workload.OwnSettings{Prefix: prefix, Noun: noun, Values: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) && len(settings.Values) < maxLabels {
			settings.Values[name[len(prefix):]] = labels[name]
		}
	}
	return settings
}
