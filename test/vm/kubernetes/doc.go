// Package kubernetes proves the image and the chart on a real cluster. Its tests carry the tag
// "guest", and `make test-k8s` runs them in a guest.
package kubernetes
