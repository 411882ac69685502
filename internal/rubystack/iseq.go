package rubystack

import "slices"

// iseq is the compiled code of one method, block or file.
type iseq struct {
	path, label string
	// handler says that it is a rescue or an ensure clause, which runs in a frame of its own.
	handler               bool
	body, code, codeWords uint64
	lines                 lineTable
}

func (r *reading) iseq(address uint64) (iseq, error) {
	if known, ok := r.iseqs[address]; ok {
		return known, nil
	}
	object, err := r.read(address, objectSize)
	if err != nil {
		return iseq{}, err
	}
	if object.word(0)&iseqTagMask != iseqTag {
		return iseq{}, errMismatch
	}
	body, err := r.read(object.word(iseqBody), r.bodyLines+linesIndex+wordSize)
	if err != nil {
		return iseq{}, err
	}
	kind, lines := body.half(bodyType), body[r.bodyLines:]
	code := iseq{
		handler: kind == iseqRescue || kind == iseqEnsure,
		body:    object.word(iseqBody), code: body.word(bodyCode), codeWords: uint64(body.half(bodyCodeWords)),
		lines: lineTable{
			entries: lines.word(linesEntries), count: uint64(lines.half(linesCount)), index: lines.word(linesIndex),
		},
	}
	if kind > iseqLastType || code.lines.count == 0 {
		return iseq{}, errMismatch
	}
	if code.path, err = r.path(body.word(bodyPath)); err != nil {
		return iseq{}, err
	}
	if code.label, err = r.text(body.word(bodyLabel), maxNameBytes); err != nil {
		return iseq{}, err
	}
	r.iseqs[address] = code
	return code, nil
}

// mayBeCompiled says whether a JIT other than YJIT may run the code. A build without JITs lacks the fields,
// and what is read in their place can only cost a line.
func (r *reading) mayBeCompiled(code iseq) bool {
	return slices.ContainsFunc(r.bodyJIT, func(offset uint64) bool {
		field, err := r.word(code.body + offset)
		return err != nil || field != 0
	})
}

// position says how many words of the code lie before pc.
func (code iseq) position(pc uint64) (uint64, error) {
	offset := pc - code.code
	if offset%wordSize != 0 || offset/wordSize > code.codeWords {
		return 0, errMismatch
	}
	return offset / wordSize, nil
}
