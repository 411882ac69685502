// Package demo is `make demo`: it runs in a guest and shows one leak from install to recovery.
package demo
