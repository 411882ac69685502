package rubystack

import "github.com/memkiller/memkiller/internal/display"

const (
	maxPathBytes = 1024
	maxNameBytes = 256
)

// text reads a Ruby string as text that is safe to print. One of more than limit bytes is cut, and ends in "…".
func (r *reading) text(address, limit uint64) (string, error) {
	object, err := r.read(address, objectSize)
	if err != nil {
		return "", err
	}
	flags := object.word(0)
	if address%wordSize != 0 || flags&typeMask != typeString {
		return "", errMismatch
	}
	start, length := address+stringBytes, object.word(stringLength)
	if flags&stringNotEmbedded != 0 {
		start = object.word(stringBytes)
	} else if r.lengthInFlags {
		start, length = address+stringLength, flags>>embeddedLengthShift&embeddedLengthMask
	}
	data, err := r.read(start, min(length, limit))
	if err != nil {
		return "", err
	}
	if length > limit {
		data = append(data, "…"...)
	}
	return display.Clean(string(data)), nil
}

// path reads an iseq's pathobj: a string, or an array of the path as it was given and the real path.
func (r *reading) path(address uint64) (string, error) {
	if path, known := r.paths[address]; known {
		return path, nil
	}
	object, err := r.read(address, objectSize)
	if err != nil {
		return "", err
	}
	given := address
	if flags := object.word(0); flags&typeMask == typeArray {
		given = object.word(arrayEmbedded)
		if flags&arrayIsEmbedded == 0 {
			if given, err = r.word(object.word(arrayElements)); err != nil {
				return "", err
			}
		}
	}
	path, err := r.text(given, maxPathBytes)
	if err == nil {
		r.paths[address] = path
	}
	return path, err
}
