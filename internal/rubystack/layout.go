package rubystack

import "strings"

// These offsets are the same in every listed version. They are also the same on amd64 and arm64, since no
// field before them has a type whose size depends on the processor or the C library.
const (
	wordSize = 8

	// struct rb_vm_struct
	vmMainRactor = 32
	vmMainThread = 40

	// struct rb_thread_struct
	threadNext     = 0
	threadPrevious = 8
	threadRactor   = 24
	threadVM       = 32
	threadNative   = 40 // since 3.2
	threadHeadSize = 96 // covers every field that is read, apart from the name

	// struct rb_execution_context_struct
	contextStack      = 0
	contextStackWords = 8
	contextFrame      = 16
	contextThread     = 48

	// struct rb_control_frame_struct, which ends with jit_return
	framePC   = 0
	frameIseq = 16

	// struct rb_iseq_struct
	iseqBody = 16

	// struct rb_iseq_constant_body
	bodyType      = 0
	bodyCodeWords = 4
	bodyCode      = 8
	bodyPath      = 64
	bodyLabel     = 80

	// insns_info, within the body
	linesEntries = 0
	linesCount   = 16
	linesIndex   = 24

	// struct iseq_insn_info_entry
	entryLine   = 0
	entryEvents = 8
	entrySize   = 12

	// struct RString and struct RArray
	objectSize    = 40
	stringLength  = 16
	stringBytes   = 24 // the bytes themselves if they are embedded, or else a pointer to them
	arrayEmbedded = 16
	arrayElements = 32
)

// These describe the flags in the first word of an object.
const (
	typeMask   = 0x1f
	typeString = 0x05
	typeArray  = 0x07

	// An iseq is a T_IMEMO of the kind imemo_iseq.
	iseqTagMask = 0xf000 | typeMask
	iseqTag     = 0x7000 | 0x1a

	stringNotEmbedded = 0x2000
	arrayIsEmbedded   = 0x2000

	// Ruby 3.1 has an embedded string's length in its flags, and its bytes in the length's place.
	embeddedLengthShift = 14
	embeddedLengthMask  = 0x1f
)

// These are values of enum rb_iseq_type.
const (
	iseqRescue   = 4
	iseqEnsure   = 5
	iseqLastType = 8
)

// returnEvents marks the instruction that ends a method, a block or a class body.
const returnEvents = 0x0010 | 0x0200 | 0x0004

// layout holds what differs between minor versions.
type layout struct {
	threadContext uint64
	// threadName is the lowest offset of the name: patch releases and arm64 have it a word or two later.
	threadName uint64
	// threadTID is set where the thread itself holds the kernel's id for it.
	threadTID uint64
	// nativeTID and nativeDedicated are within struct rb_native_thread. The latter came with M:N threads.
	nativeTID, nativeDedicated uint64

	frameSize uint64
	bodyLines uint64
	// bodyJIT lists the fields that are set once MJIT or ZJIT may run an iseq: its entry point, and zjit_payload.
	// Unlike YJIT, those two leave no mark in a control frame.
	bodyJIT []uint64

	lengthInFlags bool
	// latePC says that the interpreter advances pc only after an instruction that calls no method.
	latePC bool
}

var layouts = map[string]layout{
	"3.1": {
		threadContext: 40, threadName: 352, threadTID: 88,
		frameSize: 64, bodyLines: 120, bodyJIT: []uint64{280}, lengthInFlags: true, latePC: true,
	},
	"3.2": {
		threadContext: 48, threadName: 304, nativeTID: 16,
		frameSize: 64, bodyLines: 112, bodyJIT: []uint64{288}, latePC: true,
	},
	"3.3": {threadContext: 48, threadName: 432, nativeTID: 24, nativeDedicated: 104, frameSize: 56, bodyLines: 112},
	"3.4": {threadContext: 48, threadName: 448, nativeTID: 24, nativeDedicated: 104, frameSize: 56, bodyLines: 112},
	"4.0": {
		threadContext: 48, threadName: 448, nativeTID: 24, nativeDedicated: 104,
		frameSize: 56, bodyLines: 112, bodyJIT: []uint64{304, 352},
	},
}

// layoutOf takes the values of RUBY_VERSION and RUBY_PLATFORM.
func layoutOf(version, platform string) (layout, bool) {
	// Outside glibc, a native thread has one more condition variable.
	const conditionSize = 48
	minor := version[:max(strings.LastIndexByte(version, '.'), 0)]
	l, known := layouts[minor]
	if l.nativeDedicated != 0 && strings.Contains(platform, "musl") {
		l.nativeDedicated += conditionSize
	}
	return l, known
}
