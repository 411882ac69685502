package rubystack

const (
	maxListedThreads = 4096
	// maxRactorSize is more than any version's struct rb_ractor_struct takes.
	maxRactorSize = 2048
	// namePlaces is how many words, from layout.threadName on, may hold the name.
	namePlaces = 3
)

// rubyThread is a thread of the main ractor.
type rubyThread struct {
	address uint64
	// innerTID is its kernel thread, as the process's own pid namespace numbers it. It is 0 if there is none.
	innerTID int
	// shared says that other Ruby threads take turns on that kernel thread.
	shared bool
}

func (r *reading) threadHead(address uint64) (record, error) {
	head, err := r.read(address, threadHeadSize)
	if err == nil && (head.word(threadVM) != r.vm || head.word(threadRactor) != r.ractor) {
		return nil, errMismatch
	}
	return head, err
}

// threads lists the main ractor's threads, the main one first.
func (r *reading) threads() ([]rubyThread, error) { return retry(r.walkThreads) }

// walkThreads follows a circular list. Its head is in the ractor, at an offset that depends on the build,
// but it is always the node before the main thread.
func (r *reading) walkThreads() ([]rubyThread, error) {
	end, err := r.word(r.mainThread + threadPrevious)
	if err != nil {
		return nil, err
	}
	if end-r.ractor >= maxRactorSize {
		return nil, errMismatch
	}
	var threads []rubyThread
	for previous, address := end, r.mainThread; address != end; {
		head, err := r.threadHead(address)
		if err != nil {
			return nil, err
		}
		if head.word(threadPrevious) != previous {
			return nil, errMismatch
		}
		if len(threads) == maxListedThreads {
			return nil, errTooMuch
		}
		thread, err := r.describeThread(address, head)
		if err != nil {
			return nil, err
		}
		threads = append(threads, thread)
		previous, address = address, head.word(threadNext)
	}
	if len(threads) == 0 {
		return nil, errMismatch
	}
	return threads, nil
}

func (r *reading) describeThread(address uint64, head record) (rubyThread, error) {
	thread := rubyThread{address: address}
	if r.threadTID != 0 {
		thread.innerTID = int(head.half(r.threadTID))
		return thread, nil
	}
	// A thread has no native thread while it starts, or while it waits for its turn under M:N scheduling.
	if head.word(threadNative) == 0 {
		return thread, nil
	}
	native, err := r.read(head.word(threadNative), max(r.nativeTID, r.nativeDedicated)+wordSize)
	if err != nil {
		return thread, err
	}
	thread.innerTID = int(native.half(r.nativeTID))
	thread.shared = r.nativeDedicated != 0 && native.half(r.nativeDedicated) == 0
	return thread, nil
}

// name reads Thread#name, or gives "". No field near the name holds a string, so the first string is the name.
func (r *reading) name(thread uint64) string {
	places, err := r.read(thread+r.threadName, namePlaces*wordSize)
	for offset := uint64(0); err == nil && offset < uint64(len(places)); offset += wordSize {
		if name, err := r.text(places.word(offset), maxNameBytes); err == nil {
			return name
		}
	}
	return ""
}
