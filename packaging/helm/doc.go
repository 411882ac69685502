// Package helm tests the chart in the folder memkiller. Its tests carry the tag "chart", and
// `make test-chart` runs them.
package helm
