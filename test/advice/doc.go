// Package advice checks on random hosts that what doctor and suggest print can be applied as it stands.
package advice
